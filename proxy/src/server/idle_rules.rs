//! Reports the rules that hide nothing. The table may be yet to come, so that can't be an error, but a typo would leave
//! the real one open.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use icepilot_lake::{Lake, TableName};
use icepilot_router::{Guard, MaskTarget};

use crate::config::Config;

/// A catalog that is slow must not hold up the start. The check then goes on beside the server.
const PATIENCE: Duration = Duration::from_secs(2);

pub async fn report(config: Arc<Config>, lake: Arc<Lake>) {
    metrics::describe_gauge!(
        "icepilot_idle_rules",
        "Guards and denials that named nothing when the config was applied"
    );
    let check = tokio::spawn(async move {
        let findings = find(&config, &lake).await;
        metrics::gauge!("icepilot_idle_rules").set(findings.len() as f64);
        findings.iter().for_each(|finding| tracing::error!("{finding}"));
    });
    let _ = tokio::time::timeout(PATIENCE, check).await;
}

async fn find(config: &Config, lake: &Lake) -> BTreeSet<String> {
    let guards =
        config.groups.iter().flat_map(|(name, group)| group.guards.0.iter().map(move |(guard, _)| (name, guard)));
    let guards: Vec<_> =
        guards.filter(|(_, guard)| matches!(guard, Guard::Mask(..)) || guard.tables().is_some()).collect();
    let denials = config.roles.iter().flat_map(|(name, role)| role.grants.iter().map(move |grant| (name, grant)));
    let denials: Vec<_> = denials.filter(|(_, grant)| grant.denies).collect();
    let mut findings = BTreeSet::new();
    if guards.is_empty() && denials.is_empty() {
        return findings;
    }
    let (tables, outages) = crate::checkup::list(lake).await;
    // A catalog that is down says nothing of its tables.
    let is_down =
        |name: &str| outages.iter().any(|it| name.contains('*') || name.starts_with(it.name.trim_end_matches('*')));
    let mut lacking = |rule: String, name: &str, is_found: bool| {
        findings
            .extend((!is_found && !is_down(name)).then(|| format!("{rule} \"{name}\", and there is no such table")));
    };
    for (role, grant) in denials {
        let is_found = tables.iter().any(|table| grant.tables.matches_in_any_case(&table.to_string()));
        lacking(format!("role \"{role}\" has a denial on"), &grant.tables.0, is_found);
    }
    for (group, guard) in &guards {
        match guard {
            _ if let Some(pattern) = guard.tables() => {
                let is_found = tables.iter().any(|table| pattern.matches_in_any_case(&table.to_string()));
                lacking(format!("group \"{group}\" has {} on", guard.name()), &pattern.0, is_found);
            }
            Guard::Mask(target @ MaskTarget::Column(name), _) => {
                let is_found = tables.iter().any(|table| target.column_of(table).is_some());
                let table = name.rsplit_once('.').map_or("", |(table, _)| table);
                lacking(format!("group \"{group}\" masks a column of"), table, is_found);
            }
            _ => {}
        }
    }
    for (group, guard) in guards {
        let Guard::Mask(target, _) = guard else { continue };
        findings.extend(
            idle_columns(target, &tables, lake).await.into_iter().map(|what| format!("group \"{group}\" masks {what}")),
        );
    }
    findings
}

async fn idle_columns(target: &MaskTarget, tables: &[TableName], lake: &Lake) -> Vec<String> {
    let (is_tag, mut is_used, mut idle) = (matches!(target, MaskTarget::Tag(_)), false, Vec::new());
    for table in tables.iter().filter(|table| is_tag || target.column_of(table).is_some()) {
        let Ok(Some(outline)) = lake.outline(table).await else { continue };
        for column in target.names_in(table, &outline) {
            is_used = true;
            let closed = || format!("\"{column}\" of \"{table}\", which has no such column and so is closed to it");
            idle.extend(outline.ever_named(&column).is_empty().then(closed));
        }
    }
    idle.extend((is_tag && !is_used).then(|| format!("the tag \"{}\", which no column has", target.label())));
    idle
}
