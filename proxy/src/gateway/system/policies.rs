//! `icepilot.policies`: what each table gets from all the policies that match it.

use std::time::Duration;

use icepilot_access::Scope;
use icepilot_maintenance::{Autonomy, Policy};
use icepilot_types::{QueryError, SqlState};

use super::{Columns, Request, booleans, integers, joined, texts};
use crate::checkup;

pub(super) struct Row {
    table: String,
    policy: Policy,
    verifiers: Vec<String>,
    can_rerun: bool,
}

pub(super) async fn read(request: Request) -> Result<Vec<Row>, QueryError> {
    let (config, warden) = (&request.shared.config, request.warden());
    if !warden.rights.has_scope(Scope::PoliciesRead) {
        let error = SqlState::InsufficientPrivilege.error("permission denied for icepilot.policies");
        return Err(error.with_hint(format!("The key lacks the scope {}.", Scope::PoliciesRead)));
    }
    let (names, _) = checkup::list(&request.shared.lake).await;
    let row = |name| Row {
        policy: config.policy(name),
        verifiers: config.verifiers(name).into_keys().collect(),
        can_rerun: config.rerun_webhook(name).is_some(),
        table: name.to_string(),
    };
    Ok(names.iter().filter(|name| warden.may_read(name)).map(row).collect())
}

pub(super) fn columns(rows: &[Row]) -> Columns {
    let level = |of: fn(&Policy) -> Autonomy| texts(rows, |row| Some(<&str>::from(of(&row.policy))));
    let period = |of: fn(&Policy) -> Option<Duration>| {
        texts(rows, |row| of(&row.policy).map(|period| humantime::format_duration(period).to_string()))
    };
    let window = |row: &Row| row.policy.window.map(|it| format!("{}-{}", it.from.format("%R"), it.until.format("%R")));
    vec![
        ("table_name", texts(rows, |row| Some(&row.table))),
        ("layout", level(|policy| policy.layout)),
        ("retention", level(|policy| policy.retention)),
        ("quality", level(|policy| policy.quality)),
        ("schema", level(|policy| policy.schema)),
        ("ingest", level(|policy| policy.ingest)),
        ("check_every", period(|policy| Some(policy.check_every))),
        ("target_file_size", integers(rows, |row| row.policy.target_file_bytes)),
        ("keep_snapshots", period(|policy| policy.keep_snapshots)),
        ("orphan_age", period(|policy| Some(policy.orphan_age))),
        ("orphan_every", period(|policy| Some(policy.orphan_every))),
        ("window", texts(rows, window)),
        ("daily_rewrite", integers(rows, |row| row.policy.daily_rewrite_bytes)),
        ("replace_sort_order", booleans(rows, |row| row.policy.replaces_sort_order)),
        ("erase_deletes", booleans(rows, |row| row.policy.erases_deletes)),
        ("freshness", period(|policy| policy.freshness)),
        ("max_blast_radius", integers(rows, |row| Some(row.policy.max_blast_radius))),
        ("verify_within", period(|policy| Some(policy.verify_within))),
        ("can_rerun", booleans(rows, |row| row.can_rerun)),
        ("keep_branches", period(|policy| Some(policy.keep_branches))),
        ("merge_approval", booleans(rows, |row| row.policy.merge_needs_approval)),
        ("verifiers", texts(rows, |row| joined(row.verifiers.clone()))),
    ]
}
