//! The bodies of `DoAction`. Flight SQL wraps its own in an `Any`, and Flight's are bare.

use arrow_flight::sql::{
    ActionBeginSavepointRequest, ActionBeginSavepointResult, ActionBeginTransactionResult, ActionCancelQueryRequest,
    ActionCancelQueryResult, ActionClosePreparedStatementRequest, ActionCreatePreparedStatementRequest,
    ActionCreatePreparedStatementResult, ActionEndSavepointRequest, ActionEndTransactionRequest, Any, ProstMessageExt,
    TicketStatementQuery,
};
use arrow_flight::{Action, CancelFlightInfoRequest, CancelFlightInfoResult, CancelStatus, FlightInfo};
use bytes::Bytes;
use icepilot_types::QueryError;
use prost::Message;
use tonic::Request;
use tonic::metadata::MetadataMap;

use super::auth::Sessions;
use super::parameters;
use super::results::encode_schema;
use super::session::FlightSession;
use super::status::{malformed, unsupported};
use crate::Backend;

/// `CloseSessionResult { status: CLOSED }`, a message that `arrow-flight` does not define yet.
const SESSION_CLOSED: &[u8] = &[0x08, 0x01];

pub const ACTIONS: [(&str, &str); 11] = [
    ("BeginSavepoint", "Sets a savepoint in the transaction."),
    ("BeginTransaction", "Begins a transaction."),
    ("CancelFlightInfo", "Stops a query, or withdraws its ticket."),
    ("CancelQuery", "The older form of CancelFlightInfo."),
    ("ClosePreparedStatement", "Forgets a prepared statement."),
    ("CloseSession", "Ends the session."),
    ("CreatePreparedStatement", "Prepares a statement."),
    ("EndSavepoint", "Releases a savepoint, or rolls back to it."),
    ("EndTransaction", "Commits the transaction, or rolls it back."),
    ("GetSessionOptions", "Gives the catalog, the schema and the settings."),
    ("SetSessionOptions", "Changes the catalog, the schema or settings."),
];

/// Returns the body of the result, if the action has one.
pub async fn perform<B: Backend>(
    sessions: &Sessions<B>,
    request: Request<Action>,
) -> Result<Option<Bytes>, QueryError> {
    let call = sessions.call(&request)?;
    let (session, Action { r#type: name, body }) = (&call.session, request.get_ref());
    Ok(match name.as_str() {
        "CreatePreparedStatement" => {
            Some(pack(&session.attempt(prepare(session, unpack(body)?, request.metadata())).await?))
        }
        "ClosePreparedStatement" => {
            session.handles.close(&unpack::<ActionClosePreparedStatementRequest>(body)?.prepared_statement_handle);
            None
        }
        "BeginTransaction" => Some(pack(&ActionBeginTransactionResult { transaction_id: session.begin().await? })),
        "EndTransaction" => {
            let ActionEndTransactionRequest { transaction_id, action } = unpack(body)?;
            session.end(&transaction_id, keeps(action)?).await?;
            None
        }
        "BeginSavepoint" => {
            let ActionBeginSavepointRequest { transaction_id, .. } = unpack(body)?;
            Some(pack(&ActionBeginSavepointResult { savepoint_id: session.begin_savepoint(&transaction_id).await? }))
        }
        "EndSavepoint" => {
            let ActionEndSavepointRequest { savepoint_id, action } = unpack(body)?;
            session.attempt(session.end_savepoint(&savepoint_id, keeps(action)?)).await?;
            None
        }
        "CancelFlightInfo" => {
            let info = decode::<CancelFlightInfoRequest>(body)?.info.unwrap_or_default();
            Some(CancelFlightInfoResult::new(cancel(session, &info)?).encode_to_vec().into())
        }
        "CancelQuery" => {
            let info = decode(&unpack::<ActionCancelQueryRequest>(body)?.info)?;
            Some(pack(&ActionCancelQueryResult { result: cancel(session, &info)? as i32 }))
        }
        "GetSessionOptions" => Some(session.options().await?.encode_to_vec().into()),
        "SetSessionOptions" => Some(session.set_options(decode(body)?).await.encode_to_vec().into()),
        "CloseSession" => sessions.close(&request).map(|()| Some(SESSION_CLOSED.into()))?,
        _ => return Err(unsupported(format_args!("action \"{name}\""))),
    })
}

pub fn decode<T: Message + Default>(bytes: &Bytes) -> Result<T, QueryError> {
    T::decode(bytes.clone()).map_err(malformed)
}

pub fn unpack<T: ProstMessageExt>(bytes: &Bytes) -> Result<T, QueryError> {
    let unpacked = decode::<Any>(bytes)?.unpack().map_err(malformed)?;
    unpacked.ok_or_else(|| malformed(format_args!("it is not a {}", T::type_url())))
}

pub fn pack(message: &impl ProstMessageExt) -> Bytes {
    message.as_any().encode_to_vec().into()
}

async fn prepare<B: Backend>(
    session: &FlightSession<B>,
    request: ActionCreatePreparedStatementRequest,
    headers: &MetadataMap,
) -> Result<ActionCreatePreparedStatementResult, QueryError> {
    let query = session.parse(&request.query, request.transaction_id.as_ref()).await?;
    Ok(ActionCreatePreparedStatementResult {
        dataset_schema: encode_schema(&query.schema())?,
        parameter_schema: encode_schema(&parameters::schema(&query.description.parameters, headers))?,
        prepared_statement_handle: session.handles.prepare(query)?,
    })
}

fn cancel<B: Backend>(session: &FlightSession<B>, info: &FlightInfo) -> Result<CancelStatus, QueryError> {
    let ticket = info.endpoint.first().and_then(|endpoint| endpoint.ticket.as_ref());
    let ticket: TicketStatementQuery = unpack(&ticket.ok_or_else(|| malformed("it has no ticket"))?.ticket)?;
    let in_time = session.handles.cancel(&ticket.statement_handle)?;
    Ok(if in_time { CancelStatus::Cancelled } else { CancelStatus::NotCancellable })
}

/// `EndTransaction` and `EndSavepoint` number their actions alike: 1 keeps the work, and 2 rolls it back.
fn keeps(action: i32) -> Result<bool, QueryError> {
    if matches!(action, 1 | 2) { Ok(action == 1) } else { Err(malformed("it doesn't say whether to roll back")) }
}
