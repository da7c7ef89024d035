//! `CALL`, with arguments by position or by name.

use std::collections::HashMap;
use std::sync::Arc;

use icepilot_lake::SortTerm;
use icepilot_types::SqlState;
use sqlparser::ast;
use sqlparser::tokenizer::Token;

use super::rows::{Action, Dml};
use super::{Write, create};
use crate::error::unsupported;
use crate::parse::reader::{Reader, Result, within};
use crate::parse::{Name, Query, References, Syntax};

/// The procedures of the namespace `system`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Routine {
    #[strum(transparent)]
    Spark(SparkRoutine),
    #[strum(transparent)]
    Own(OwnRoutine),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum SparkRoutine {
    RewriteDataFiles,
    RewritePositionDeleteFiles,
    RewriteManifests,
    ExpireSnapshots,
    RemoveOrphanFiles,
    ComputeTableStats,
    RollbackToSnapshot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum OwnRoutine {
    Maintain,
    SetPolicy,
    MergeBranch,
    DropBranch,
    DropTag,
    ProposeFix,
    ProposePatch,
    ApplyFix,
    UndoFix,
    DismissIncident,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Takes {
    Text,
    Integer,
    Boolean,
    Time,
    Texts,
    Integers,
    /// From text to text.
    Map,
}

#[derive(Clone, Debug)]
pub struct Procedure {
    pub routine: Routine,
    /// The one before `system`, which the table's name then defaults to.
    pub(crate) catalog: Option<String>,
    /// Each has one expression, but for a map, where keys and values alternate.
    pub(crate) arguments: Arc<HashMap<&'static str, (Takes, Vec<ast::Expr>)>>,
    pub(crate) parameter_count: usize,
}

impl Routine {
    fn named(name: &str) -> Option<Self> {
        name.parse().map(Self::Spark).or_else(|_| name.parse().map(Self::Own)).ok()
    }

    pub(crate) fn takes_table(self) -> bool {
        self.signature().contains(&("table", Takes::Text))
    }

    fn signature(self) -> Vec<(&'static str, Takes)> {
        match self {
            Self::Spark(routine) => routine.signature(),
            Self::Own(routine) => routine.signature().into(),
        }
    }
}

impl OwnRoutine {
    fn signature(self) -> &'static [(&'static str, Takes)] {
        use Takes::*;
        match self {
            Self::Maintain => &[("table", Text), ("steps", Texts), ("dry_run", Boolean)],
            Self::SetPolicy => &[("tables", Text), ("settings", Text)],
            Self::MergeBranch => &[("branch", Text), ("tables", Texts), ("dry_run", Boolean)],
            Self::DropBranch => &[("branch", Text), ("tables", Texts)],
            Self::DropTag => &[("table", Text), ("tag", Text)],
            Self::ProposeFix => {
                &[("incident", Integer), ("fix", Text), ("comment", Text), ("column", Text), ("type", Text)]
            }
            Self::ProposePatch => &[("incident", Integer), ("operations", Text), ("comment", Text)],
            Self::ApplyFix | Self::UndoFix | Self::DismissIncident => &[("incident", Integer), ("comment", Text)],
        }
    }
}

impl SparkRoutine {
    /// In Spark's order. `dry_run` is our own, and comes last, unless Spark has it too.
    fn signature(self) -> Vec<(&'static str, Takes)> {
        use Takes::*;
        let own: &[_] = match self {
            Self::RewriteDataFiles => &[("strategy", Text), ("sort_order", Text), ("options", Map), ("where", Text)],
            Self::RewritePositionDeleteFiles => &[("options", Map), ("where", Text)],
            Self::RewriteManifests => &[("use_caching", Boolean), ("spec_id", Integer), ("sort_by", Texts)],
            Self::ExpireSnapshots => &[
                ("older_than", Time),
                ("retain_last", Integer),
                ("max_concurrent_deletes", Integer),
                ("stream_results", Boolean),
                ("snapshot_ids", Integers),
                ("clean_expired_metadata", Boolean),
            ],
            Self::RemoveOrphanFiles => &[
                ("older_than", Time),
                ("location", Text),
                ("dry_run", Boolean),
                ("max_concurrent_deletes", Integer),
                ("file_list_view", Text),
                ("equal_schemes", Map),
                ("equal_authorities", Map),
                ("prefix_mismatch_mode", Text),
                ("prefix_listing", Boolean),
                ("stream_results", Boolean),
            ],
            Self::ComputeTableStats => &[("snapshot_id", Integer), ("columns", Texts)],
            Self::RollbackToSnapshot => &[("snapshot_id", Integer)],
        };
        let dry_run = Some(("dry_run", Boolean)).filter(|dry_run| !own.contains(dry_run));
        [("table", Text)].into_iter().chain(own.iter().copied()).chain(dry_run).collect()
    }
}

pub(super) fn parse(reader: &mut Reader) -> Result<Write> {
    let name = reader.name()?;
    let (catalog, routine) = match &name[..] {
        [system, routine] if system == "system" => (None, Routine::named(routine)),
        [catalog, system, routine] if system == "system" => (Some(catalog.clone()), Routine::named(routine)),
        _ => (None, None),
    };
    let Some(routine) = routine else { return Ok(Write::Unsupported(format!("procedure \"{}\"", name.join(".")))) };
    let signature = routine.signature();
    let (mut arguments, mut references) = (HashMap::new(), References::default());
    reader.parenthesized(|reader| {
        let is_named = reader.parser.peek_nth_token_ref(1).token == Token::RArrow;
        let given = is_named.then(|| reader.identifier()).transpose()?;
        reader.takes("=>");
        let parameter = match &given {
            Some(given) => signature.iter().find(|(name, _)| name == given),
            None => signature.get(arguments.len()),
        };
        let &(name, takes) = parameter.filter(|(name, _)| !arguments.contains_key(name)).ok_or_else(|| {
            let message = format!("argument \"{}\" is unknown or repeated", given.as_deref().unwrap_or("?"));
            let names: Vec<_> = signature.iter().map(|(name, _)| *name).collect();
            SqlState::UndefinedFunction.error(message).with_hint(format!("It takes {}.", names.join(", ")))
        })?;
        let values = match takes {
            Takes::Map => map(reader)?,
            // As Spark spells an array.
            Takes::Texts | Takes::Integers if reader.sees("ARRAY (") && reader.takes("ARRAY") => {
                vec![ast::Expr::Array(ast::Array { elem: reader.parenthesized(Reader::expr)?, named: true })]
            }
            _ => vec![reader.expr()?],
        };
        references.collect(&values).map_err(|_| unsupported("a statement in an argument"))?;
        arguments.insert(name, (takes, values));
        Ok(())
    })?;
    let parameter_count = references.parameter_count()?;
    Ok(Write::Call(Procedure { routine, catalog, arguments: arguments.into(), parameter_count }))
}

fn map(reader: &mut Reader) -> Result<Vec<ast::Expr>> {
    if reader.takes_any(&["NULL", "map ( )"]) {
        return Ok(Vec::new());
    }
    reader.expect("map")?;
    match reader.parenthesized(Reader::expr)? {
        pairs if pairs.len() % 2 == 0 => Ok(pairs),
        _ => Err(SqlState::InvalidParameterValue.error("a map needs a value for every key")),
    }
}

pub(crate) fn table_name(text: &str) -> Result<Name> {
    within(text, |reader| reader.name())
}

/// `None` unless `text` is `zorder(…)`.
pub(crate) fn z_order(text: &str) -> Option<Result<Vec<String>>> {
    let (name, _) = text.split_once('(')?;
    let columns = |reader: &mut Reader| reader.identifier().and_then(|_| reader.parenthesized(Reader::identifier));
    name.trim().eq_ignore_ascii_case("zorder").then(|| within(text, columns))
}

pub(crate) fn sort_order(text: &str) -> Result<Vec<SortTerm>> {
    within(text, create::sort_order)
}

/// A query for the rows of `table` that meet the condition in `text`.
pub(crate) fn rows_where(table: Name, text: &str) -> Result<Query> {
    let condition = Some(within(text, |reader| reader.expr())?);
    let action = Action::Change { assignments: None, others: Vec::new(), condition };
    let query = Query::of(Syntax::Dml(Dml { with: Vec::new(), table, alias: None, action }.into()))?;
    query.ok().filter(|query| query.references.relations.len() == 1).ok_or_else(|| unsupported("a subquery in where"))
}
