//! `[groups.NAME.guards]`, the `[guards.NAME]` that they include, and `[approvals]`.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::time::Duration;

use documented::DocumentedFields;
use icepilot_access::Pattern;
use icepilot_lake::TableName;
use icepilot_router::{ApprovalRule, Guard, GuardSet, MaskTarget, Measure, Mode};
use icepilot_sql::{Mask, RowFilter};
use serde::Deserialize;
use toml::Spanned;

use super::Config;
use super::resolve::{Names, positive, table_pattern, webhook};
use super::source::Problem;
use super::values::{Amount, Operations, Period, Secret, Size};

const DEFAULT_EXPIRY: Duration = Duration::from_secs(24 * 3600);
const DEFAULT_WAIT: Duration = Duration::from_secs(300);

#[derive(Default, Deserialize, DocumentedFields)]
#[serde(default, deny_unknown_fields, expecting = "a table of guards")]
pub struct Section {
    /// In a group, a list of `[guards.NAME]` sets that it has too.
    include: Vec<Spanned<String>>,
    /// `true`, or a list of this section's keys: guards that only report.
    warn: Option<Spanned<Warn>>,
    /// `true` refuses writes.
    read_only: bool,
    /// `true` allows writes only [on a branch](branches.md#confining-a-group).
    branch_only: bool,
    /// The most bytes that a query may read.
    max_scan: Option<Size>,
    /// The most files that it may read.
    max_files: Option<NonZeroU64>,
    /// The most rows in one of its steps.
    max_rows: Option<NonZeroU64>,
    /// The most rows of its result.
    max_result_rows: Option<NonZeroU64>,
    /// The most money that it may cost.
    max_cost: Option<Spanned<Amount>>,
    /// Each user's bytes for a day.
    daily_scan: Option<Size>,
    /// Each user's money for a day.
    daily_cost: Option<Spanned<Amount>>,
    /// A list of table patterns.
    require_partition_filter: Vec<Spanned<String>>,
    /// `"catalog.namespace.table.column"` = `hash`, `null`, `redact`, `partial`, `year`, `month` or `day`.
    mask: BTreeMap<Spanned<String>, Mask>,
    /// The same, by a column's tag.
    mask_tags: BTreeMap<Spanned<String>, Mask>,
    /// A table pattern = a condition in SQL.
    row_filter: BTreeMap<Spanned<String>, Spanned<String>>,
    /// A list of [rules](approvals.md#rules), each with any of `on`, `tables` and `scan_over`.
    approval: Vec<Spanned<Approval>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "true, or a list of guards such as [\"max_scan\"]")]
enum Warn {
    All(bool),
    Only(Vec<String>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with on, tables or scan_over")]
struct Approval {
    on: Option<Operations>,
    tables: Option<Spanned<String>>,
    scan_over: Option<Size>,
}

#[derive(Default, Deserialize, DocumentedFields)]
#[serde(deny_unknown_fields, expecting = "a table of the settings of approvals")]
pub struct ApprovalsSection {
    /// How long a request lasts, approved or not. Default: `24h`.
    expire_after: Option<Spanned<Period>>,
    /// How long a Postgres client waits for the decision. Default: `5m`.
    wait: Option<Period>,
    /// The [webhook](approvals.md#the-webhook): an https URL, or an http one on loopback. Default: none.
    webhook: Option<Spanned<Secret>>,
    /// The key that signs each announcement. Default: none.
    webhook_secret: Option<Secret>,
}

#[derive(Clone, Debug)]
pub struct ApprovalsConfig {
    pub expire_after: Duration,
    /// For Postgres clients, which can be told why they wait.
    pub wait: Duration,
    /// A URL, which is often a secret itself.
    pub webhook: Option<Secret>,
    pub webhook_secret: Option<Secret>,
}

/// What a set of guards may refer to.
pub(super) struct Known<'a> {
    pub catalogs: &'a Names<'a>,
    pub has_prices: bool,
    pub sets: BTreeMap<String, GuardSet>,
}

impl<'a> Known<'a> {
    pub fn new(sets: BTreeMap<String, Section>, catalogs: &'a Names, has_prices: bool) -> Result<Self, Problem> {
        let mut known = Self { catalogs, has_prices, sets: BTreeMap::new() };
        for (name, section) in sets {
            if let Some(included) = section.include.first() {
                return Err(Problem::at(included, "only a group's guards can include others"));
            }
            known.sets.insert(name, known.resolve(section)?);
        }
        Ok(known)
    }

    /// `warn` is about the section's own guards. Those that it includes keep their modes.
    pub fn resolve(&self, section: Section) -> Result<GuardSet, Problem> {
        let own = self.own_guards(&section)?;
        if let Some(warn) = &section.warn
            && let Warn::Only(names) = warn.get_ref()
            && let Some(name) = names.iter().find(|name| own.iter().all(|guard| guard.name() != *name))
        {
            return Err(Problem::at(warn, format!("`warn` names \"{name}\", which is no guard that is set here")));
        }
        let mode = |guard: &Guard| match section.warn.as_ref().map(Spanned::get_ref) {
            Some(Warn::All(true)) => Mode::Warn,
            Some(Warn::Only(names)) if names.iter().any(|name| name == guard.name()) => Mode::Warn,
            _ => Mode::Enforce,
        };
        let mut guards: Vec<_> = own.into_iter().map(|guard| (guard.clone(), mode(&guard))).collect();
        for name in &section.include {
            let name = Names::of("set of guards", &self.sets).find(name.get_ref(), name)?;
            guards.extend(self.sets[&name].0.iter().cloned());
        }
        Ok(GuardSet(guards))
    }

    fn own_guards(&self, section: &Section) -> Result<Vec<Guard>, Problem> {
        let mut prices = [&section.max_cost, &section.daily_cost].into_iter().flatten();
        if let Some(limit) = prices.next().filter(|_| !self.has_prices) {
            return Err(Problem::at(limit, "a limit on cost needs an engine with a `price`"));
        }
        let bytes = |size: Option<Size>| size.map(|size| size.0.as_u64());
        let money = |amount: &Option<Spanned<Amount>>| amount.as_ref().map(|amount| amount.get_ref().0.0);
        let limits = [
            (Measure::Bytes, bytes(section.max_scan)),
            (Measure::Files, section.max_files.map(u64::from)),
            (Measure::Rows, section.max_rows.map(u64::from)),
            (Measure::ResultRows, section.max_result_rows.map(u64::from)),
            (Measure::Cost, money(&section.max_cost)),
            (Measure::DailyBytes, bytes(section.daily_scan)),
            (Measure::DailyCost, money(&section.daily_cost)),
        ];
        let mut guards = Vec::from_iter(section.read_only.then_some(Guard::ReadOnly));
        guards.extend(section.branch_only.then_some(Guard::BranchOnly));
        guards.extend(limits.into_iter().filter_map(|(measure, limit)| Some(Guard::Limit(measure, limit?))));
        for tables in &section.require_partition_filter {
            guards.push(Guard::PartitionFilter(table_pattern(tables, self.catalogs)?));
        }
        for (column, mask) in &section.mask {
            guards.push(Guard::Mask(self.masked_column(column)?, *mask));
        }
        for (tag, mask) in &section.mask_tags {
            if tag.get_ref().is_empty() || tag.get_ref().contains([',', '*']) || tag.get_ref().trim() != tag.get_ref() {
                return Err(Problem::at(tag, "a tag is a name without commas, wildcards or spaces around it"));
            }
            guards.push(Guard::Mask(MaskTarget::Tag(tag.get_ref().clone()), *mask));
        }
        for (tables, condition) in &section.row_filter {
            let filter = RowFilter::parse(condition.get_ref());
            let filter =
                filter.map_err(|cause| Problem::at(condition, format!("the row filter is no condition: {cause}")))?;
            guards.push(Guard::RowFilter(table_pattern(tables, self.catalogs)?, filter));
        }
        for place in &section.approval {
            let Approval { on, tables, scan_over } = place.get_ref();
            if on.is_none() && tables.is_none() && scan_over.is_none() {
                return Err(Problem::at(place, "an approval rule needs `on`, `tables` or `scan_over`"));
            }
            let tables = tables.as_ref().map(|tables| table_pattern(tables, self.catalogs)).transpose()?;
            let operations = on.as_ref().map(|on| on.0.clone());
            guards.push(Guard::Approval(ApprovalRule { operations, tables, scan_over_bytes: bytes(*scan_over) }));
        }
        Ok(guards)
    }

    fn masked_column(&self, name: &Spanned<String>) -> Result<MaskTarget, Problem> {
        let text = name.get_ref();
        let parts: Vec<_> = text.split('.').collect();
        // A mask that could never match would leave the column bare without a word.
        if text.contains('*') {
            Err(Problem::at(name, format!("mask \"{text}\" has a wildcard, but a mask names one column")))
        } else if parts.len() < 4 || parts.contains(&"") || text.contains(',') {
            Err(Problem::at(name, format!("mask \"{text}\" must be spelled \"catalog.namespace.table.column\"")))
        } else {
            self.catalogs.find(parts[0], name).map(|_| MaskTarget::Column(text.clone()))
        }
    }
}

pub(super) fn approvals(section: ApprovalsSection) -> Result<ApprovalsConfig, Problem> {
    Ok(ApprovalsConfig {
        expire_after: positive("expire_after", section.expire_after)?.unwrap_or(DEFAULT_EXPIRY),
        wait: section.wait.map_or(DEFAULT_WAIT, |wait| wait.0),
        webhook: section.webhook.map(|url| webhook("webhook", url)).transpose()?,
        webhook_secret: section.webhook_secret,
    })
}

impl Config {
    /// The guards of every group together.
    pub fn all_guards(&self) -> GuardSet {
        GuardSet(self.groups.values().flat_map(|group| group.guards.0.iter().cloned()).collect())
    }

    /// Rules that name a table don't follow it, so it must not leave one behind. The error says what to do.
    pub fn check_rename(&self, from: &TableName, to: &TableName) -> Result<(), String> {
        let left = |holder: String| format!("{holder} of \"{from}\"; do the same under \"{to}\" before renaming it");
        for (name, group) in &self.groups {
            let masks = |table| {
                group.guards.masks(Mode::Enforce).filter_map(move |(it, mask)| Some((it.column_of(table)?, mask)))
            };
            if !masks(from)
                .all(|(column, mask)| masks(to).any(|(same, own)| same == column && own.hides_all_that(mask)))
            {
                return Err(left(format!("group \"{name}\" masks columns")));
            }
            for (guard, what) in group.guards.in_mode(Mode::Enforce).filter_map(|guard| as_applied_to(guard, from)) {
                if !group.guards.enforces(|other| as_applied_to(other, to).is_some_and(|(same, _)| same == guard)) {
                    return Err(left(format!("group \"{name}\" {what}")));
                }
            }
        }
        let checks = |table| (self.policy(table).merge_needs_approval, self.verifiers(table));
        let ((needs_approval, verifiers), (still_does, still_there)) = (checks(from), checks(to));
        if (needs_approval && !still_does) || verifiers.keys().any(|name| !still_there.contains_key(name)) {
            return Err(left("a policy checks the merges".into()));
        }
        for (name, role) in &self.roles {
            let denials = |table: &TableName| {
                let denials =
                    role.grants.iter().filter(|it| it.denies && it.tables.matches_in_any_case(&table.to_string()));
                denials.map(|grant| (&grant.operations, &grant.columns)).collect::<Vec<_>>()
            };
            if !denials(from).iter().all(|denial| denials(to).contains(denial)) {
                return Err(left(format!("role \"{name}\" denies some use")));
            }
        }
        Ok(())
    }
}

/// A guard whose pattern matches the table, without that pattern, and what it does.
fn as_applied_to(guard: &Guard, table: &TableName) -> Option<(Guard, &'static str)> {
    let any = Pattern("*".into());
    let applied = match guard {
        Guard::RowFilter(_, filter) => (Guard::RowFilter(any, filter.clone()), "filters rows"),
        Guard::PartitionFilter(_) => (Guard::PartitionFilter(any), "requires a filter on the partitions"),
        Guard::Approval(rule) => {
            (Guard::Approval(ApprovalRule { tables: None, ..rule.clone() }), "needs approval for some use")
        }
        Guard::ReadOnly | Guard::BranchOnly | Guard::Limit(..) | Guard::Mask(..) => return None,
    };
    guard.tables().is_none_or(|tables| tables.matches_in_any_case(&table.to_string())).then_some(applied)
}
