//! Which of a table's columns are masked or denied, and which filters its rows must pass. A rule finds a column by any
//! name that it has had and holds it by field id, so no rename or time travel shakes it off.

use icepilot_access::Operation;
use icepilot_lake::{FieldId, Outline, Table, TableName};
use icepilot_sql::{Mask, Restriction, RowFilter, Source};
use icepilot_types::{QueryError, SqlState, Type};

use super::{Guard, GuardSet, Guarded, Mode, Verdict, Warden};

/// Of a quarantine. A hash could confirm a guess, and a reason names undeclared fields, which may be values themselves.
const RAW_COLUMNS: [&str; 7] = ["id", "raw", "key", "digest", "reason", "drift", "source"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MaskTarget {
    /// `catalog.namespace.table.column`, and then any members. A copy of the column has this name as a tag.
    Column(String),
    Tag(String),
}

impl MaskTarget {
    /// The tag that a column needs for it to apply.
    pub fn label(&self) -> &str {
        let (Self::Column(label) | Self::Tag(label)) = self;
        label
    }

    /// What follows the table's name, if it names a column of that table.
    pub fn column_of(&self, table: &TableName) -> Option<String> {
        let Self::Column(full) = self else { return None };
        full.to_lowercase().strip_prefix(&format!("{table}.").to_lowercase()).map(String::from)
    }

    /// The dotted names that it masks in a table, which may have no such column.
    pub fn names_in(&self, table: &TableName, outline: &Outline) -> Vec<String> {
        let tagged = outline.tags.iter().filter(|(_, tag)| tag.to_lowercase() == self.label().to_lowercase());
        self.column_of(table).into_iter().chain(tagged.map(|(column, _)| column.clone())).collect()
    }

    pub(super) fn fields_in(&self, table: &TableName, outline: &Outline) -> Vec<FieldId> {
        self.names_in(table, outline).iter().flat_map(|name| outline.ever_named(name)).collect()
    }
}

impl GuardSet {
    pub fn masks(&self, mode: Mode) -> impl Iterator<Item = (&MaskTarget, Mask)> {
        self.in_mode(mode)
            .filter_map(|it| if let Guard::Mask(target, mask) = it { Some((target, *mask)) } else { None })
    }

    pub fn masks_tags(&self) -> bool {
        self.masks(Mode::Enforce).any(|(target, _)| matches!(target, MaskTarget::Tag(_)))
    }

    pub fn row_filters(&self, mode: Mode, table: &TableName) -> impl Iterator<Item = &RowFilter> {
        self.in_mode(mode).filter_map(move |guard| match guard {
            Guard::RowFilter(tables, filter) if tables.matches_in_any_case(&table.to_string()) => Some(filter),
            _ => None,
        })
    }
}

impl Warden<'_> {
    /// It fails if a rule names no column of the table, which may be a typo for the one that needs it.
    pub fn restriction(self, table: &TableName, outline: &Outline) -> Result<Restriction, QueryError> {
        let mut masks = Vec::new();
        for (target, mask) in self.guards.set.masks(Mode::Enforce) {
            for name in target.names_in(table, outline) {
                let rule = || format!("group \"{}\" masks", self.guards.group);
                masks.extend(required(outline.ever_named(&name), rule, &name, table)?.iter().map(|id| (id.own, mask)));
            }
        }
        if outline.raw_of.as_ref().is_some_and(|source| !self.sees_raw_records_of(source)) {
            masks.extend(RAW_COLUMNS.iter().flat_map(|name| outline.ever_named(name)).map(|id| (id.own, Mask::Null)));
        }
        let filters = self.guards.set.row_filters(Mode::Enforce, table).cloned().collect();
        Ok(Restriction { denied: self.denied(Operation::Select, table, outline)?, masks, filters })
    }

    /// A record as it was sent may hold any value of the table, under any name. Tags may be given at any time, so
    /// masking any of them counts.
    pub fn sees_raw_records_of(self, table: &TableName) -> bool {
        let user = Warden { rights: &self.rights.without_key(), ..self };
        user.sees_whole(&table.to_string())
            && !self.guards.set.masks_tags()
            && user.check_unrestricted(table, None).is_ok()
    }

    /// The top-level columns that the user's roles keep from an operation. A denied member takes its column with it.
    pub(super) fn denied(
        self,
        operation: Operation,
        table: &TableName,
        outline: &Outline,
    ) -> Result<Vec<i32>, QueryError> {
        let name = table.to_string();
        let (columns, mut denied) = (self.rights.columns(operation, &name), Vec::new());
        for (column, is_required) in columns.except {
            let found = outline.ever_named(column);
            let found = if is_required { required(found, || "a role denies".into(), column, table)? } else { found };
            denied.extend(found.iter().map(|id| id.column));
        }
        let only = if self.rights.allows(operation, &name) { columns.only } else { Some(Vec::new()) };
        if let Some(only) = only {
            let allowed: Vec<_> = only.iter().filter_map(|column| outline.last_named(column)).collect();
            denied.extend(outline.all_columns().filter(|id| !allowed.contains(id)));
        }
        Ok(denied)
    }

    /// Whether some table may hold values that the user may not see, so that errors have to be careful.
    pub fn hides_values(self) -> bool {
        self.guards.set.enforces(|guard| matches!(guard, Guard::Mask(..) | Guard::RowFilter(..) | Guard::Approval(_)))
            || self.rights.grants.iter().any(|grant| grant.denies || grant.columns.is_some() || grant.tables.0 != "*")
    }

    /// Hides the partition values in the paths of an error, as in `/email=…/`, and whatever a reader quotes of a file
    /// that it can't decode.
    pub fn conceal(self, error: QueryError) -> QueryError {
        if !self.hides_values() {
            return error;
        } else if error.state == SqlState::DataCorrupted {
            tracing::warn!("{}", without_partition_values(&error.message));
            return error.state.error("a file of the table can't be read").with_hint("The server's log has the cause.");
        }
        QueryError { message: without_partition_values(&error.message), ..error }
    }

    /// For other text that may name a file.
    pub fn conceal_paths(self, text: String) -> String {
        if self.hides_values() { without_partition_values(&text) } else { text }
    }

    /// What masks and row filters do to a query, or in `warn` mode would.
    pub(super) fn judge_columns(self, query: &Guarded) -> Vec<(&'static str, Verdict)> {
        let (set, mut findings) = (&self.guards.set, Vec::new());
        for (alias, restriction) in &query.restricted {
            let Some(Source::Iceberg(table)) = query.sources.get(alias) else { continue };
            let name = table.name();
            findings.extend(masked(table, &restriction.masks).map(|column| ("mask", Mode::Enforce, column)));
            let filtered = |mode| {
                set.row_filters(mode, name).next().map(|_| ("row_filter", mode, format!("{name} shows only some rows")))
            };
            findings.extend([Mode::Enforce, Mode::Warn].into_iter().filter_map(filtered));
            for (target, mask) in set.masks(Mode::Warn) {
                let read = query.estimate.scans.iter().filter(|it| it.alias == *alias).flat_map(|it| &it.scan.columns);
                let is_read = |id: &FieldId| read.clone().any(|column| column.field_id == id.column);
                let fields: Vec<_> = target
                    .fields_in(name, table.outline())
                    .into_iter()
                    .filter(is_read)
                    .map(|id| (id.own, mask))
                    .collect();
                findings.extend(masked(table, &fields).map(|column| ("mask", Mode::Warn, column)));
            }
        }
        findings.sort_by(|a, b| (a.0, &a.2).cmp(&(b.0, &b.2)));
        findings.dedup();
        let verdict = |(guard, mode, finding): (&'static str, Mode, String)| match mode {
            Mode::Enforce => (guard, Verdict::Noted(finding)),
            Mode::Warn => (guard, Verdict::Warned(SqlState::InsufficientPrivilege.error(finding))),
        };
        findings.into_iter().map(verdict).collect()
    }
}

/// A line for each top-level column.
fn masked<'a>(table: &'a Table, masks: &'a [(i32, Mask)]) -> impl Iterator<Item = String> {
    table.columns().iter().filter_map(|column| {
        let own = masks.iter().filter(|(id, _)| *id == column.field_id).map(|(_, mask)| *mask).reduce(Mask::with);
        let ty = column.data_type.as_ref().ok().and_then(Type::from_arrow)?;
        let how = match own {
            Some(mask) => format!("reads as {}", mask.on(&ty)),
            None => masks.iter().any(|(id, _)| column.place_of(*id).is_some()).then(|| "is masked in part".into())?,
        };
        Some(format!("{}.{} {how}", table.name(), column.name))
    })
}

fn required(
    found: Vec<FieldId>,
    rule: impl FnOnce() -> String,
    column: &str,
    table: &TableName,
) -> Result<Vec<FieldId>, QueryError> {
    if found.is_empty() {
        let message = format!("{} \"{column}\" of \"{table}\", which has no such column", rule());
        let error = SqlState::InsufficientPrivilege.error(message);
        return Err(error.with_hint("The table stays closed until an admin corrects the rule."));
    }
    Ok(found)
}

fn without_partition_values(text: &str) -> String {
    let folder = |part: &str| match part.split_once('=') {
        Some((column, _)) if part.ends_with('/') && !column.contains(' ') => format!("{column}=…/"),
        _ => part.into(),
    };
    text.split_inclusive('/').map(folder).collect()
}
