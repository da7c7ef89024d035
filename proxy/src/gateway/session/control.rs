//! The statements that a session answers itself.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::Schema;
use icepilot_protocols::{Reply, Session as _, Transaction};
use icepilot_sql::{Control, Modes};
use icepilot_types::{QueryError, SqlState, Type};

use super::{Session, engine_names};
use crate::gateway::request::Request;
use crate::gateway::settings::{Entry, OF_TRANSACTION, Settings};
use crate::gateway::stream::{crashed, one_batch, text_batch};
use crate::gateway::transaction::Transactions;

impl Session {
    pub(super) fn control(&mut self, control: &Control) -> Result<Reply, QueryError> {
        self.warning = self.warning_for(control);
        let tag = match control {
            Control::Set { name, value, local } => self.set(name, value.as_deref(), *local).map(|()| "SET")?,
            Control::Reset(Some(name)) => self.set(name, None, false).map(|()| "RESET")?,
            Control::Reset(None) => {
                self.transactions.change(false, |settings| {
                    settings.reset_all(&self.initial);
                    Ok(())
                })?;
                "RESET"
            }
            Control::Show(name) => return self.request().show_rows(name.as_deref()).map(one_batch),
            Control::SetTransaction { modes, for_session } => self.set_modes(*modes, *for_session).map(|()| "SET")?,
            Control::Begin(modes) => {
                // What an implicit transaction has done so far becomes part of the block.
                let was_idle = self.transactions.status() == Transaction::Idle;
                self.transactions.begin();
                self.set_modes(*modes, false).inspect_err(|_| {
                    if was_idle {
                        self.transactions.end(false);
                    }
                })?;
                self.implicit = None;
                "BEGIN"
            }
            Control::Commit | Control::Rollback => {
                let commits = *control == Control::Commit && self.transactions.status() != Transaction::Failed;
                self.end(commits);
                if commits { "COMMIT" } else { "ROLLBACK" }
            }
            Control::Savepoint(_) | Control::Release(_) | Control::RollbackTo(_) if self.implicit.is_some() => {
                let message = "savepoints can only be used in transaction blocks";
                return Err(SqlState::NoActiveSqlTransaction.error(message));
            }
            Control::Savepoint(name) => self.transactions.savepoint(name).map(|()| "SAVEPOINT")?,
            Control::Release(name) => self.transactions.release(name).map(|()| "RELEASE")?,
            Control::RollbackTo(name) => self.transactions.rollback_to(name).map(|()| "ROLLBACK")?,
            Control::Deallocate(name) => return Ok(Reply::Deallocate(name.clone())),
            Control::DiscardAll if self.transaction() != Transaction::Idle => {
                return Err(SqlState::ActiveSqlTransaction.error("DISCARD ALL cannot run inside a transaction block"));
            }
            Control::DiscardAll => {
                (self.transactions, self.implicit) = (Transactions::new(self.initial.clone()), None);
                return Ok(Reply::Discard);
            }
            Control::DiscardTemporary => {
                self.transactions.discard_temporary();
                "DISCARD TEMP"
            }
            Control::Nothing(tag) => tag,
        };
        Ok(Reply::Done(tag))
    }

    /// Without a value it returns to what it was at login.
    pub(in crate::gateway) fn set(&mut self, name: &str, value: Option<&str>, local: bool) -> Result<(), QueryError> {
        let local = local || OF_TRANSACTION.iter().any(|own| own.eq_ignore_ascii_case(name));
        let engines = engine_names(&self.login().0);
        let apply = |settings: &mut Settings| match value {
            Some(value) => settings.set(name, value, &engines),
            None => settings.reset(name, &self.initial, &engines),
        };
        if local && self.transactions.status() == Transaction::Idle {
            return apply(&mut Settings::clone(self.transactions.settings()));
        }
        self.transactions.change(local, apply)
    }

    fn set_modes(&mut self, Modes { read_only, isolation }: Modes, for_session: bool) -> Result<(), QueryError> {
        let prefix = if for_session { "default_" } else { "" };
        let read_only = read_only.map(|is_on| if is_on { "on" } else { "off" });
        for (name, value) in [("isolation", isolation), ("read_only", read_only)] {
            if value.is_some() {
                self.set(&format!("{prefix}transaction_{name}"), value, false)?;
            }
        }
        Ok(())
    }

    pub(super) fn warning_for(&self, control: &Control) -> Option<QueryError> {
        let (is_explicit, is_outside) =
            (self.transaction() != Transaction::Idle, self.transactions.status() == Transaction::Idle);
        let outside = |message| SqlState::NoActiveSqlTransaction.error(message);
        let warning = match control {
            Control::Begin(_) if is_explicit => {
                SqlState::ActiveSqlTransaction.error("there is already a transaction in progress")
            }
            Control::Commit | Control::Rollback if !is_explicit => outside("there is no transaction in progress"),
            Control::Set { local: true, .. } if is_outside => {
                outside("SET LOCAL can only be used in transaction blocks")
            }
            Control::SetTransaction { for_session: false, .. } if is_outside => {
                outside("SET TRANSACTION can only be used in transaction blocks")
            }
            _ => return None,
        };
        (self.transactions.settings().get("client_min_messages") != Some("error")).then_some(warning)
    }
}

impl Request {
    /// The result of `SHOW`, where `None` is `ALL`.
    pub fn show_rows(&self, name: Option<&str>) -> Result<RecordBatch, QueryError> {
        if let Some(name) = name {
            let (name, value) = self.show(name)?;
            return text_batch(&name, vec![value]);
        }
        let entries = self.all_settings();
        let column =
            |text: fn(&Entry) -> &str| Arc::new(StringArray::from_iter_values(entries.iter().map(text))) as ArrayRef;
        let columns = [column(|entry| &entry.name), column(|entry| &entry.value), column(|entry| entry.description)];
        let fields = ["name", "setting", "description"].map(|name| Type::Text.field(name));
        RecordBatch::try_new(Arc::new(Schema::new(fields.to_vec())), columns.into()).map_err(|_| crashed())
    }
}
