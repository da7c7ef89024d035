//! `CALL system.…`

mod branches;
mod incidents;
mod merge;
mod policies;
mod spark;
mod spark_results;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::DataType::{Boolean, Int64, Utf8};
use arrow::datatypes::{Field, Schema, SchemaRef};
use icepilot_protocols::Reply;
use icepilot_sql::{OwnRoutine, Parameters, Procedure, Routine, bind_call};
use icepilot_types::{QueryError, SqlState};

use super::request::Request;
use super::stream::{crashed, one_batch};

/// The values of a routine's [`columns`].
type Answer = Result<Vec<ArrayRef>, QueryError>;

impl Request {
    pub async fn call(&self, procedure: &Procedure) -> Result<Reply, QueryError> {
        let parameters = Parameters::Values(&self.docket.parameters);
        let call = self.without_tables(|context| bind_call(procedure, context, parameters))?;
        if call.rows.is_none() {
            self.docket.disclose_definition();
        }
        let values = match procedure.routine {
            Routine::Spark(routine) => return self.call_as_spark(routine, call).await,
            Routine::Own(OwnRoutine::Maintain) => self.maintain(&call).await,
            Routine::Own(OwnRoutine::SetPolicy) => self.set_policy(&call).await,
            Routine::Own(OwnRoutine::MergeBranch) => Box::pin(self.merge_branch(&call)).await,
            Routine::Own(OwnRoutine::DropBranch) => self.drop_branch(&call).await,
            Routine::Own(OwnRoutine::DropTag) => self.drop_tag(&call).await,
            Routine::Own(OwnRoutine::ProposeFix) => self.propose_fix(&call).await,
            Routine::Own(OwnRoutine::ProposePatch) => Box::pin(self.propose_patch(&call)).await,
            Routine::Own(OwnRoutine::ApplyFix) => self.order(&call, icepilot_store::Order::Apply).await,
            Routine::Own(OwnRoutine::UndoFix) => self.order(&call, icepilot_store::Order::Undo).await,
            Routine::Own(OwnRoutine::DismissIncident) => self.order(&call, icepilot_store::Order::Dismiss).await,
        };
        RecordBatch::try_new(columns(procedure.routine), values?).map(one_batch).map_err(|_| crashed())
    }
}

pub(super) fn columns(routine: Routine) -> SchemaRef {
    use OwnRoutine::*;
    let columns: &[_] = match routine {
        Routine::Spark(routine) => return spark_results::columns(routine),
        Routine::Own(Maintain) => &[("step", Utf8), ("plan", Utf8), ("intent_id", Int64)],
        Routine::Own(SetPolicy) => &[("tables", Utf8), ("settings", Utf8)],
        Routine::Own(MergeBranch) => {
            &[("table_name", Utf8), ("rows_inserted", Int64), ("rows_deleted", Int64), ("obstacle", Utf8)]
        }
        Routine::Own(DropBranch | DropTag) => &[("table_name", Utf8), ("snapshot_id", Int64)],
        Routine::Own(ProposePatch) => &[("patch_id", Int64), ("passed", Boolean), ("shadow", Utf8), ("status", Utf8)],
        Routine::Own(ProposeFix | ApplyFix | UndoFix | DismissIncident) => &[("incident_id", Int64), ("status", Utf8)],
    };
    Arc::new(Schema::new(Vec::from_iter(columns.iter().map(|(name, ty)| Field::new(*name, ty.clone(), true)))))
}

fn invalid(problem: impl Into<String>) -> QueryError {
    SqlState::InvalidParameterValue.error(problem)
}
