//! The fields that we use of Spark Connect's messages, numbered as in its `base.proto` and `relations.proto`.
//!
//! A `oneof` is on the wire as whichever of its fields is set, so those that we use are plain optional ones here.

use bytes::Bytes;
use prost::Message;

pub const INTERRUPT_BY_OPERATION_ID: i32 = 3;

#[derive(Clone, Message)]
pub struct UserContext {
    #[prost(string, tag = "1")]
    pub user_id: String,
}

#[derive(Message)]
pub struct ConfigRequest {
    #[prost(string, tag = "1")]
    pub session_id: String,
    #[prost(message, optional, tag = "2")]
    pub user_context: Option<UserContext>,
    #[prost(message, optional, tag = "3")]
    pub operation: Option<ConfigOperation>,
    #[prost(string, tag = "4")]
    pub client_type: String,
    #[prost(string, optional, tag = "8")]
    pub client_observed_server_side_session_id: Option<String>,
}

#[derive(Message)]
pub struct ConfigOperation {
    #[prost(message, optional, tag = "1")]
    pub set: Option<Set>,
}

#[derive(Message)]
pub struct Set {
    #[prost(message, repeated, tag = "1")]
    pub pairs: Vec<KeyValue>,
}

#[derive(Message)]
pub struct KeyValue {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, optional, tag = "2")]
    pub value: Option<String>,
}

#[derive(Message)]
pub struct ConfigResponse {
    #[prost(string, tag = "4")]
    pub server_side_session_id: String,
}

#[derive(Message)]
pub struct ExecutePlanRequest {
    #[prost(string, tag = "1")]
    pub session_id: String,
    #[prost(message, optional, tag = "2")]
    pub user_context: Option<UserContext>,
    #[prost(message, optional, tag = "3")]
    pub plan: Option<Plan>,
    #[prost(string, tag = "4")]
    pub client_type: String,
    #[prost(string, tag = "6")]
    pub operation_id: String,
    #[prost(string, tag = "8")]
    pub client_observed_server_side_session_id: String,
}

#[derive(Message)]
pub struct Plan {
    #[prost(message, optional, tag = "1")]
    pub root: Option<Relation>,
}

#[derive(Message)]
pub struct Relation {
    #[prost(message, optional, tag = "10")]
    pub sql: Option<Sql>,
}

#[derive(Message)]
pub struct Sql {
    #[prost(string, tag = "1")]
    pub query: String,
}

#[derive(Message)]
pub struct ExecutePlanResponse {
    #[prost(message, optional, tag = "2")]
    pub arrow_batch: Option<ArrowBatch>,
    /// They follow the last batch.
    #[prost(message, optional, tag = "4")]
    pub metrics: Option<Ignored>,
    #[prost(string, tag = "15")]
    pub server_side_session_id: String,
}

#[derive(Message)]
pub struct ArrowBatch {
    /// A whole IPC stream, with its schema.
    #[prost(bytes = "bytes", tag = "2")]
    pub data: Bytes,
}

#[derive(Message)]
pub struct InterruptRequest {
    #[prost(string, tag = "1")]
    pub session_id: String,
    #[prost(message, optional, tag = "2")]
    pub user_context: Option<UserContext>,
    #[prost(int32, tag = "4")]
    pub interrupt_type: i32,
    #[prost(string, tag = "6")]
    pub operation_id: String,
}

#[derive(Message)]
pub struct InterruptResponse {
    #[prost(string, repeated, tag = "2")]
    pub interrupted_ids: Vec<String>,
}

#[derive(Message)]
pub struct ReleaseSessionRequest {
    #[prost(string, tag = "1")]
    pub session_id: String,
    #[prost(message, optional, tag = "2")]
    pub user_context: Option<UserContext>,
}

#[derive(Message)]
pub struct Ignored {}
