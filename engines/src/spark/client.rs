//! The calls of Spark Connect, and the sessions that they are made in.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::uri::PathAndQuery;
use prost::Message;
use tokio::runtime::Handle;
use tonic::client::Grpc;
use tonic::transport::Channel;
use tonic::{Extensions, Request, Status, Streaming};
use tonic_prost::ProstCodec;
use uuid::Uuid;

use super::address::Address;
use super::errors::Failure;
use super::proto;

/// For the calls that run no query.
const DEADLINE: Duration = Duration::from_secs(30);
/// Protobuf's own limit. A batch is as large as its largest row.
const MAX_MESSAGE_BYTES: usize = i32::MAX as usize;

pub(super) struct Client {
    address: Address,
    /// Made at first use, which is within a runtime. It reconnects by itself.
    channel: OnceLock<Channel>,
}

/// Released on the server when it is dropped.
pub(super) struct Session {
    client: Arc<Client>,
    id: String,
    /// Spark makes a session anew under an id that it doesn't know, without our settings. This then differs.
    pub server_side_id: String,
}

impl Client {
    pub fn new(address: Address) -> Self {
        Self { address, channel: OnceLock::new() }
    }

    pub async fn open(self: &Arc<Self>, settings: &[(&str, &str)]) -> Result<Session, Failure> {
        let id = Uuid::new_v4().to_string();
        let server_side_id = self.configure(&id, None, settings).await?;
        if server_side_id.is_empty() {
            return Err(Failure::TooOld);
        }
        Ok(Session { client: self.clone(), id, server_side_id })
    }

    /// Gives the server's id for the session.
    async fn configure(&self, id: &str, observed: Option<&str>, settings: &[(&str, &str)]) -> Result<String, Failure> {
        let pair = |&(key, value): &(&str, &str)| proto::KeyValue { key: key.into(), value: Some(value.into()) };
        let set = proto::Set { pairs: settings.iter().map(pair).collect() };
        let request = proto::ConfigRequest {
            session_id: id.into(),
            user_context: self.user(),
            operation: Some(proto::ConfigOperation { set: Some(set) }),
            client_type: self.address.agent.clone(),
            client_observed_server_side_session_id: observed.map(Into::into),
        };
        let response: proto::ConfigResponse = self.ask("/spark.connect.SparkConnectService/Config", request).await?;
        Ok(response.server_side_session_id)
    }

    async fn ask<Q, A>(&self, method: &'static str, request: Q) -> Result<A, Status>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let answer = async { self.call(method, request).await?.message().await };
        let answer = tokio::time::timeout(DEADLINE, answer).await.unwrap_or(Ok(None))?;
        answer.ok_or_else(|| Status::unavailable("no answer"))
    }

    async fn call<Q, A>(&self, method: &'static str, request: Q) -> Result<Streaming<A>, Status>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let channel = self.channel.get_or_init(|| self.address.server.connect_lazy()).clone();
        let mut grpc = Grpc::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let request = Request::from_parts(self.address.headers.clone(), Extensions::default(), request);
        let response = grpc.server_streaming(request, PathAndQuery::from_static(method), ProstCodec::default()).await?;
        Ok(response.into_inner())
    }

    fn user(&self) -> Option<proto::UserContext> {
        Some(proto::UserContext { user_id: self.address.user.clone() })
    }
}

impl Session {
    pub async fn touch(&self) -> Result<(), Failure> {
        let server_side_id = self.client.configure(&self.id, Some(&self.server_side_id), &[]).await?;
        if server_side_id == self.server_side_id { Ok(()) } else { Err(Failure::OtherSession) }
    }

    pub async fn execute(&self, operation: Uuid, sql: &str) -> Result<Streaming<proto::ExecutePlanResponse>, Status> {
        let relation = proto::Relation { sql: Some(proto::Sql { query: sql.into() }) };
        let request = proto::ExecutePlanRequest {
            session_id: self.id.clone(),
            user_context: self.client.user(),
            plan: Some(proto::Plan { root: Some(relation) }),
            client_type: self.client.address.agent.clone(),
            operation_id: operation.to_string(),
            client_observed_server_side_session_id: self.server_side_id.clone(),
        };
        self.client.call("/spark.connect.SparkConnectService/ExecutePlan", request).await
    }

    /// Whether it was running.
    pub async fn interrupt(&self, operation: Uuid) -> Result<bool, Status> {
        let request = proto::InterruptRequest {
            session_id: self.id.clone(),
            user_context: self.client.user(),
            interrupt_type: proto::INTERRUPT_BY_OPERATION_ID,
            operation_id: operation.to_string(),
        };
        let response: proto::InterruptResponse =
            self.client.ask("/spark.connect.SparkConnectService/Interrupt", request).await?;
        Ok(!response.interrupted_ids.is_empty())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let client = self.client.clone();
        let request = proto::ReleaseSessionRequest { session_id: self.id.clone(), user_context: client.user() };
        in_background(async move {
            // If it fails, the session is gone already or will expire.
            let _ = client.ask::<_, proto::Ignored>("/spark.connect.SparkConnectService/ReleaseSession", request).await;
        });
    }
}

/// For what a `drop` has to tell Spark. There is no runtime only when the process ends.
pub(super) fn in_background(work: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(work);
    }
}
