//! Flight SQL's calls, each decoded and handed to the caller's session.

use std::sync::Arc;

use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::sql::metadata::{SqlInfoData, SqlInfoDataBuilder};
use arrow_flight::sql::server::{FlightSqlService, PeekableFlightDataStream};
use arrow_flight::sql::{
    ActionClosePreparedStatementRequest, ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult,
    CommandGetSqlInfo, CommandPreparedStatementQuery, CommandPreparedStatementUpdate, CommandStatementQuery,
    CommandStatementUpdate, DoPutPreparedStatementResult, ProstMessageExt, SqlInfo, SqlSupportedTransaction,
    TicketStatementQuery,
};
use arrow_flight::{
    Action, ActionType, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest, HandshakeResponse,
    IpcMessage, SchemaAsIpc, Ticket,
};
use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use icepilot_types::{QueryError, SqlState};
use prost::Message;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use super::auth::Sessions;
use super::session::{FlightSession, Query};
use super::status::to_status;
use super::{parameters, results};
use crate::{Backend, Session};

const CLOSE_SESSION: &str = "CloseSession";
/// `CloseSessionResult { status: CLOSED }`, a message that `arrow-flight` does not define yet.
const SESSION_CLOSED: &[u8] = &[0x08, 0x01];

type Answer<T> = Result<Response<T>, Status>;
type Answers<T> = Answer<BoxStream<'static, Result<T, Status>>>;

pub struct Service<B: Backend> {
    sessions: Sessions<B>,
}

impl<B: Backend> Service<B> {
    pub fn new(backend: Arc<B>, shutdown: CancellationToken) -> Self {
        Self { sessions: Sessions::new(backend, shutdown) }
    }

    fn session<T>(&self, request: &Request<T>) -> Result<Arc<FlightSession<B::Session>>, Status> {
        self.sessions.find(request).map_err(to_status)
    }
}

#[async_trait]
impl<B: Backend> FlightSqlService for Service<B> {
    type FlightService = Self;

    async fn do_handshake(&self, request: Request<Streaming<HandshakeRequest>>) -> Answers<HandshakeResponse> {
        let token = self.sessions.handshake(&request).map_err(to_status)?;
        let header = format!("Bearer {token}").parse().map_err(|_| Status::internal("could not send the token"))?;
        let mut response = answer_once(HandshakeResponse { protocol_version: 0, payload: token.into() });
        response.metadata_mut().insert("authorization", header);
        Ok(response)
    }

    async fn get_flight_info_statement(
        &self,
        command: CommandStatementQuery,
        request: Request<FlightDescriptor>,
    ) -> Answer<FlightInfo> {
        let session = self.session(&request)?;
        let work = async { offer(&session, session.parse(&command.query).await?, request.into_inner()).await };
        session.attempt(work).await.map(Response::new).map_err(to_status)
    }

    async fn get_flight_info_prepared_statement(
        &self,
        command: CommandPreparedStatementQuery,
        request: Request<FlightDescriptor>,
    ) -> Answer<FlightInfo> {
        let session = self.session(&request)?;
        let handle = &command.prepared_statement_handle;
        let work = async { offer(&session, session.bound(handle).await?, request.into_inner()).await };
        session.attempt(work).await.map(Response::new).map_err(to_status)
    }

    async fn do_get_statement(&self, ticket: TicketStatementQuery, request: Request<Ticket>) -> Answers<FlightData> {
        let session = self.session(&request)?;
        let (schema, rows) = session.attempt(session.redeem(&ticket.statement_handle)).await.map_err(to_status)?;
        Ok(Response::new(results::encode(schema, rows)))
    }

    async fn do_put_statement_update(
        &self,
        command: CommandStatementUpdate,
        request: Request<PeekableFlightDataStream>,
    ) -> Result<i64, Status> {
        let session = self.session(&request)?;
        let work = async { session.update(&session.parse(&command.query).await?).await };
        session.attempt(work).await.map_err(to_status)
    }

    async fn do_action_create_prepared_statement(
        &self,
        command: ActionCreatePreparedStatementRequest,
        request: Request<Action>,
    ) -> Result<ActionCreatePreparedStatementResult, Status> {
        let session = self.session(&request)?;
        let work = async {
            let query = session.parse(&command.query).await?;
            Ok(ActionCreatePreparedStatementResult {
                dataset_schema: encode_schema(&query.schema())?,
                parameter_schema: encode_schema(&parameters::schema(&query.description.parameters))?,
                prepared_statement_handle: session.prepare(query),
            })
        };
        session.attempt(work).await.map_err(to_status)
    }

    async fn do_put_prepared_statement_query(
        &self,
        command: CommandPreparedStatementQuery,
        request: Request<PeekableFlightDataStream>,
    ) -> Result<DoPutPreparedStatementResult, Status> {
        let session = self.session(&request)?;
        let handle = command.prepared_statement_handle;
        let work = async { session.bind(&handle, parameters::receive(request.into_inner()).await).await };
        session.attempt(work).await.map_err(to_status)?;
        Ok(DoPutPreparedStatementResult { prepared_statement_handle: Some(handle) })
    }

    async fn do_put_prepared_statement_update(
        &self,
        command: CommandPreparedStatementUpdate,
        request: Request<PeekableFlightDataStream>,
    ) -> Result<i64, Status> {
        let session = self.session(&request)?;
        let handle = &command.prepared_statement_handle;
        let work = async {
            session.bind(handle, parameters::receive(request.into_inner()).await).await?;
            session.update(&session.bound(handle).await?).await
        };
        session.attempt(work).await.map_err(to_status)
    }

    async fn do_action_close_prepared_statement(
        &self,
        command: ActionClosePreparedStatementRequest,
        request: Request<Action>,
    ) -> Result<(), Status> {
        self.session(&request)?.close(&command.prepared_statement_handle);
        Ok(())
    }

    async fn get_flight_info_sql_info(
        &self,
        command: CommandGetSqlInfo,
        request: Request<FlightDescriptor>,
    ) -> Answer<FlightInfo> {
        self.session(&request)?;
        let info = flight_info(SqlInfoDataBuilder::schema(), &command, request.into_inner());
        info.map(Response::new).map_err(to_status)
    }

    async fn do_get_sql_info(&self, command: CommandGetSqlInfo, request: Request<Ticket>) -> Answers<FlightData> {
        self.session(&request)?;
        let batch = sql_info().and_then(|info| command.into_builder(&info).build());
        let batch = batch.map_err(|error| Status::internal(error.to_string()))?;
        Ok(Response::new(results::encode(batch.schema(), stream::iter([Ok(batch)]).boxed())))
    }

    async fn do_action_fallback(&self, request: Request<Action>) -> Answers<arrow_flight::Result> {
        let action = &request.get_ref().r#type;
        if action != CLOSE_SESSION {
            return Err(to_status(
                SqlState::FeatureNotSupported.error(format!("action \"{action}\" is not supported")),
            ));
        }
        self.sessions.close(&request).map_err(to_status)?;
        Ok(answer_once(arrow_flight::Result::new(SESSION_CLOSED)))
    }

    async fn list_custom_actions(&self) -> Option<Vec<Result<ActionType, Status>>> {
        Some(vec![Ok(ActionType { r#type: CLOSE_SESSION.to_owned(), description: "Ends the session.".to_owned() })])
    }

    /// The trait requires this, and nothing calls it.
    async fn register_sql_info(&self, _id: i32, _result: &SqlInfo) {}
}

async fn offer<S: Session>(
    session: &FlightSession<S>,
    query: Query<S::Statement>,
    descriptor: FlightDescriptor,
) -> Result<FlightInfo, QueryError> {
    let schema = query.schema();
    flight_info(&schema, &TicketStatementQuery { statement_handle: session.issue_ticket(query).await? }, descriptor)
}

/// The endpoint has no location, which keeps the client on the connection that it has.
fn flight_info(
    schema: &Schema,
    ticket: &impl ProstMessageExt,
    descriptor: FlightDescriptor,
) -> Result<FlightInfo, QueryError> {
    let endpoint = FlightEndpoint::new().with_ticket(Ticket::new(ticket.as_any().encode_to_vec()));
    let info = FlightInfo::new().with_endpoint(endpoint).with_descriptor(descriptor).with_ordered(true);
    Ok(FlightInfo { schema: encode_schema(schema)?, ..info })
}

fn encode_schema(schema: &Schema) -> Result<Bytes, QueryError> {
    IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()))
        .map(|message| message.0)
        .map_err(|error: ArrowError| SqlState::InternalError.error(format!("could not encode a schema: {error}")))
}

fn sql_info() -> arrow_flight::error::Result<SqlInfoData> {
    let mut info = SqlInfoDataBuilder::new();
    info.append(SqlInfo::FlightSqlServerName, "icepilot");
    info.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
    info.append(SqlInfo::FlightSqlServerArrowVersion, arrow::ARROW_VERSION);
    info.append(SqlInfo::FlightSqlServerSql, true);
    info.append(SqlInfo::FlightSqlServerSubstrait, false);
    info.append(SqlInfo::FlightSqlServerTransaction, SqlSupportedTransaction::None as i32);
    info.append(SqlInfo::FlightSqlServerCancel, false);
    info.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
    info.build()
}

fn answer_once<T: Send + 'static>(message: T) -> Response<BoxStream<'static, Result<T, Status>>> {
    Response::new(stream::iter([Ok(message)]).boxed())
}
