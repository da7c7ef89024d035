//! Flight's calls, each decoded and handed to the caller's session.

use std::sync::Arc;

use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::{Any, Command, DoPutPreparedStatementResult, DoPutUpdateResult, TicketStatementQuery};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest,
    HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use icepilot_types::QueryError;
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use super::actions::{self, ACTIONS, decode, pack, unpack};
use super::auth::{Call, Sessions};
use super::handles::Work;
use super::incoming::Incoming;
use super::metadata::Metadata;
use super::redeem::redeem;
use super::results::{self, encode_schema};
use super::session::{FlightSession, Statement};
use super::status::{internal, malformed, to_status, unsupported};
use crate::Backend;

const MAX_ECHO_BYTES: usize = 1 << 20;

type Answer<T> = Result<Response<T>, Status>;
type Messages<T> = BoxStream<'static, Result<T, Status>>;

pub struct Service<B: Backend> {
    sessions: Arc<Sessions<B>>,
}

impl<B: Backend> Service<B> {
    pub fn new(sessions: Arc<Sessions<B>>) -> Self {
        Self { sessions }
    }

    fn call<T>(&self, request: &Request<T>) -> Result<Call<B>, Status> {
        self.sessions.call(request).map_err(to_status)
    }
}

#[async_trait]
impl<B: Backend> FlightService for Service<B> {
    type HandshakeStream = Messages<HandshakeResponse>;
    type ListFlightsStream = Messages<FlightInfo>;
    type DoGetStream = Messages<FlightData>;
    type DoPutStream = Messages<PutResult>;
    type DoExchangeStream = Messages<FlightData>;
    type DoActionStream = Messages<arrow_flight::Result>;
    type ListActionsStream = Messages<ActionType>;

    async fn handshake(&self, request: Request<Streaming<HandshakeRequest>>) -> Answer<Self::HandshakeStream> {
        let token = self.sessions.handshake(&request).map_err(to_status)?;
        let header = format!("Bearer {token}").parse().map_err(|error| to_status(internal(error)))?;
        let mut response = answer_with([HandshakeResponse { protocol_version: 0, payload: token.into() }]);
        response.metadata_mut().insert("authorization", header);
        Ok(response)
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Answer<FlightInfo> {
        let call = self.call(&request)?;
        call.session.attempt(offer(&call.session, request.into_inner())).await.map(Response::new).map_err(to_status)
    }

    /// The first answer is the last, since a query runs only as its rows are read.
    async fn poll_flight_info(&self, request: Request<FlightDescriptor>) -> Answer<PollInfo> {
        let complete = |info| PollInfo { info: Some(info), progress: Some(1.0), ..PollInfo::default() };
        Ok(self.get_flight_info(request).await?.map(complete))
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Answer<SchemaResult> {
        let (call, descriptor) = (self.call(&request)?, request.into_inner());
        let work = async { encode_schema(&*find_work(&call.session, &descriptor).await?.schema()?) };
        Ok(Response::new(SchemaResult { schema: call.session.attempt(work).await.map_err(to_status)? }))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Answer<Self::DoGetStream> {
        let call = self.call(&request)?;
        let ticket: TicketStatementQuery = unpack(&request.get_ref().ticket).map_err(to_status)?;
        let (schema, rows) = redeem(call, &ticket.statement_handle).await.map_err(to_status)?;
        Ok(Response::new(results::encode(schema, rows)))
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Answer<Self::DoPutStream> {
        let call = self.call(&request)?;
        let result = call.session.attempt(put(&call.session, request.into_inner())).await.map_err(to_status)?;
        Ok(answer_with([PutResult { app_metadata: result.into() }]))
    }

    async fn do_action(&self, request: Request<Action>) -> Answer<Self::DoActionStream> {
        let body = actions::perform(&self.sessions, request).await.map_err(to_status)?;
        Ok(answer_with(body.map(arrow_flight::Result::new)))
    }

    async fn list_actions(&self, _: Request<Empty>) -> Answer<Self::ListActionsStream> {
        Ok(answer_with(ACTIONS.map(|(name, about)| ActionType { r#type: name.into(), description: about.into() })))
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Answer<Self::ListFlightsStream> {
        Err(to_status(unsupported("ListFlights").with_hint("List the tables with CommandGetTables.")))
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Answer<Self::DoExchangeStream> {
        Err(to_status(unsupported("DoExchange")))
    }
}

/// Runs nothing.
async fn find_work<B: Backend>(
    session: &FlightSession<B>,
    descriptor: &FlightDescriptor,
) -> Result<Work<Statement<B>>, QueryError> {
    Ok(match command(descriptor)? {
        Command::CommandStatementQuery(command) => {
            Work::Query(session.parse(&command.query, command.transaction_id.as_ref()).await?)
        }
        Command::CommandPreparedStatementQuery(command) => {
            Work::Query(session.bound(&command.prepared_statement_handle).await?)
        }
        other => Work::Metadata(Metadata::try_from(other).map_err(|name| unknown_command(&name))?),
    })
}

/// The endpoint has no location, which keeps the client on the connection that it has.
async fn offer<B: Backend>(session: &FlightSession<B>, descriptor: FlightDescriptor) -> Result<FlightInfo, QueryError> {
    let work = find_work(session, &descriptor).await?;
    let schema = encode_schema(&*work.schema()?)?;
    let ticket = pack(&TicketStatementQuery { statement_handle: session.issue_ticket(work).await? });
    let info = FlightInfo::new().with_endpoint(FlightEndpoint::new().with_ticket(Ticket::new(ticket)));
    // A long statement, sent back, could pass the client's limit for a message.
    let flight_descriptor = Some(descriptor).filter(|descriptor| descriptor.cmd.len() <= MAX_ECHO_BYTES);
    Ok(FlightInfo { schema, flight_descriptor, ordered: true, ..info })
}

/// Returns the encoded result.
async fn put<B: Backend>(session: &FlightSession<B>, messages: Streaming<FlightData>) -> Result<Vec<u8>, QueryError> {
    let (descriptor, incoming) = Incoming::open(messages, session.host.limits.idle_timeout).await?;
    let changed = match command(&descriptor)? {
        Command::CommandPreparedStatementQuery(command) => {
            let handle = command.prepared_statement_handle;
            session.bind(&handle, incoming).await?;
            return Ok(DoPutPreparedStatementResult { prepared_statement_handle: Some(handle) }.encode_to_vec());
        }
        Command::CommandPreparedStatementUpdate(command) => {
            session.update(&session.bind(&command.prepared_statement_handle, incoming).await?).await?
        }
        Command::CommandStatementUpdate(command) => {
            session.update(&session.parse(&command.query, command.transaction_id.as_ref()).await?).await?
        }
        Command::CommandStatementIngest(command) => session.ingest(command, incoming).await?,
        other => return Err(unknown_command(other.type_url())),
    };
    Ok(DoPutUpdateResult { record_count: changed.try_into().unwrap_or(i64::MAX) }.encode_to_vec())
}

fn command(descriptor: &FlightDescriptor) -> Result<Command, QueryError> {
    Command::try_from(decode::<Any>(&descriptor.cmd)?).map_err(malformed)
}

fn unknown_command(type_url: &str) -> QueryError {
    unsupported(format_args!("in this call, command \"{}\"", type_url.rsplit('.').next().unwrap_or_default()))
}

fn answer_with<T: Send + 'static>(messages: impl IntoIterator<Item = T>) -> Response<Messages<T>> {
    Response::new(stream::iter(messages.into_iter().map(Ok).collect::<Vec<_>>()).boxed())
}
