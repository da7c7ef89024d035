//! Commits, and what each answer proves about them.

use http::StatusCode;
use iceberg::{TableRequirement, TableUpdate};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::answer::Answer;
use super::client::{Client, Request};
use super::create;
use super::route::{Route, identifier};
use crate::{LakeError, Outcome, TableCommit};

/// `token` is the one that came with the first table, if any did.
pub(super) async fn send(client: &Client, commits: &[TableCommit], token: Option<String>) -> Outcome {
    let Some(first) = commits.first() else { return Outcome::Applied };
    let request = match request(commits, token) {
        Ok(request) => request,
        Err(error) => return Outcome::Refused(error),
    };
    match client.send(request).await {
        Ok(answer) => outcome(&answer, first, commits.iter().any(creates)),
        Err(failure) if failure.may_have_arrived => Outcome::Unknown(failure.error),
        Err(failure) => Outcome::Refused(failure.error),
    }
}

pub(super) fn creates(commit: &TableCommit) -> bool {
    commit.requirements.contains(&TableRequirement::NotExist)
}

fn request(commits: &[TableCommit], token: Option<String>) -> Result<Request, LakeError> {
    match (commits, commits.iter().find(|commit| create::is_draft(commit))) {
        ([_], Some(draft)) => create::of_draft(draft),
        (_, Some(draft)) => Err(create::cannot_stage(&draft.table)),
        ([commit], None) => {
            let mut request = Request::post(Route::table(&commit.table), &body(commit)?);
            request.token = token;
            Ok(request)
        }
        (_, None) => {
            let changes = commits.iter().map(body).collect::<Result<Vec<_>, _>>()?;
            Ok(Request::post(Route::Transaction, &json!({ "table-changes": changes })))
        }
    }
}

fn body(commit: &TableCommit) -> Result<Value, LakeError> {
    let last_column_id = commit.requirements.iter().find_map(|requirement| match requirement {
        TableRequirement::LastAssignedFieldIdMatch { last_assigned_field_id } => Some(*last_assigned_field_id),
        TableRequirement::NotExist => Some(0),
        _ => None,
    });
    let spelled = |update: &TableUpdate| {
        let mut json = serde_json::to_value(update).map_err(|cause| LakeError::write(&commit.table, cause))?;
        // The spec lets a client leave these out, but some servers don't.
        match (update, last_column_id) {
            (TableUpdate::AddSpec { spec }, _) => json["spec"]["spec-id"] = spec.spec_id().unwrap_or(0).into(),
            (TableUpdate::AddSchema { schema }, Some(last)) => {
                json["last-column-id"] = last.max(schema.highest_field_id()).into()
            }
            _ => {}
        }
        Ok(json)
    };
    let updates = commit.updates.iter().map(spelled).collect::<Result<Vec<_>, LakeError>>()?;
    Ok(json!({ "identifier": identifier(&commit.table), "requirements": commit.requirements, "updates": updates }))
}

fn outcome(answer: &Answer, first: &TableCommit, creates_any: bool) -> Outcome {
    #[derive(Deserialize)]
    struct Committed {
        #[serde(rename = "metadata")]
        _metadata: IgnoredAny,
    }
    match answer.status {
        _ if answer.is("CommitStateUnknownException") => Outcome::Unknown(answer.error()),
        StatusCode::NO_CONTENT => Outcome::Applied,
        // A proxy's login page says 200 too.
        StatusCode::OK | StatusCode::CREATED => {
            answer.json().map_or_else(Outcome::Unknown, |_: Committed| Outcome::Applied)
        }
        StatusCode::CONFLICT => Outcome::Stale,
        _ if answer.is("NoSuchNamespaceException") => {
            Outcome::Refused(LakeError::NoSuchNamespace(first.table.namespace.clone()))
        }
        // Loading the tables again tells which of them is gone.
        _ if answer.is("NoSuchTableException") && !creates_any => Outcome::Stale,
        // Servers that follow Iceberg's Java library look for every table of a transaction before they read its changes.
        _ if answer.is("NoSuchTableException") => Outcome::Refused(LakeError::Invalid(format!(
            "catalog \"{}\" did not create a table in this commit; try creating it by itself: {}",
            first.table.catalog,
            answer.cause()
        ))),
        status if status.is_client_error() && status != StatusCode::REQUEST_TIMEOUT && status.as_u16() != 499 => {
            Outcome::Refused(answer.error())
        }
        _ => Outcome::Unknown(answer.error()),
    }
}
