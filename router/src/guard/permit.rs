//! What a user may do to a table: what their roles allow, less whatever would reach past a mask or a filter.

use icepilot_access::Operation;
use icepilot_lake::{Command, MetadataTable, Outline, Table, TableName};
use icepilot_sql::{BoundQuery, Mask, Source};
use icepilot_types::{QueryError, SqlState};

use super::{Guard, Mode, Warden};

impl Warden<'_> {
    pub fn may(self, operation: Operation, table: &TableName) -> Result<(), QueryError> {
        if self.rights.allows(operation, &table.to_string()) {
            Ok(())
        } else {
            Err(self.refusal(operation, &table.to_string()))
        }
    }

    pub fn may_throughout(self, operation: Operation, catalog: &str, namespace: &str) -> Result<(), QueryError> {
        let allowed = self.rights.allows_throughout(operation, catalog, namespace);
        if allowed { Ok(()) } else { Err(self.refusal(operation, &format!("{catalog}.{namespace}"))) }
    }

    pub fn may_read(self, table: &TableName) -> bool {
        self.rights.allows(Operation::Select, &table.to_string())
    }

    /// Whether they may read every row and column of the table of that full name, if perhaps masked.
    pub fn sees_whole(self, table: &str) -> bool {
        let columns = self.rights.columns(Operation::Select, table);
        let filters = |guard: &Guard| matches!(guard, Guard::RowFilter(tables, _) if tables.matches_in_any_case(table));
        self.rights.allows(Operation::Select, table) && columns.are_all() && !self.guards.set.enforces(filters)
    }

    /// Rows and columns are hidden where a table is scanned, so a rule that names a view would hide nothing.
    pub fn may_read_view(self, view: &TableName) -> Result<(), QueryError> {
        self.may(Operation::Select, view)?;
        let names_it = |guard: &Guard| match guard {
            Guard::Mask(target, _) => target.column_of(view).is_some(),
            Guard::RowFilter(tables, _) => tables.is_exact() && tables.matches_in_any_case(&view.to_string()),
            _ => false,
        };
        if self.guards.set.enforces(names_it) || self.limits_columns_of(view) {
            let message = format!("a mask, a row filter or a grant of columns names view \"{view}\"");
            return Err(SqlState::InsufficientPrivilege
                .error(message)
                .with_hint("Put it on the table beneath instead."));
        }
        Ok(())
    }

    /// A new name must not give the user any right to the table that they lack now.
    pub fn may_rename(self, from: &TableName, to: &TableName) -> Result<(), QueryError> {
        use Operation::{Alter, Create, Delete, Drop, Insert, Maintain, Select, Update};
        self.may(Alter, from).and_then(|()| self.may(Create, to))?;
        let rights = self.rights.without_key();
        for operation in [Select, Insert, Update, Delete, Drop, Maintain] {
            let is_whole =
                rights.allows(operation, &from.to_string()) && rights.columns(operation, &from.to_string()).are_all();
            if !is_whole && rights.allows(operation, &to.to_string()) {
                return Err(self.refusal(operation, &from.to_string()).with_hint("Its new name would allow that."));
            }
        }
        Ok(())
    }

    /// For an operation on the rows of `table` that gives values to the columns with these field ids.
    pub fn may_write(self, operation: Operation, table: &Table, field_ids: &[i32]) -> Result<(), QueryError> {
        let (name, outline) = (table.name(), table.outline());
        self.may(operation, name)?;
        // What is put in a quarantine may be replayed into its table, or undone there.
        if let Some(source) = outline.raw_of.as_ref().filter(|_| operation != Operation::Delete) {
            self.may(Operation::Insert, source).and_then(|()| self.may(Operation::Delete, source))?;
            self.check_unrestricted(name, Some(outline))?;
        }
        let denied = self.denied(operation, name, outline)?;
        let mut given = table.columns().iter().filter(|column| field_ids.contains(&column.field_id));
        if let Some(column) = given.find(|column| denied.contains(&column.field_id)) {
            let message = format!("permission denied to {operation} column \"{}\" of \"{name}\"", column.name);
            return Err(SqlState::InsufficientPrivilege.error(message));
        }
        self.check_masks_allow(operation, name, outline)
    }

    /// A condition would see masked values, and so change other rows than were meant. An insert is harmless, but for
    /// guesses put into a hashed column, which could then be joined on.
    pub fn check_masks_allow(
        self,
        operation: Operation,
        table: &TableName,
        outline: &Outline,
    ) -> Result<(), QueryError> {
        let masks = self.restriction(table, outline)?.masks;
        let reads_hashes = masks.iter().any(|(_, mask)| *mask == Mask::Hash)
            && self.rights.without_key().allows(Operation::Select, &table.to_string());
        let is_safe = operation == Operation::Insert && !reads_hashes;
        if masks.is_empty() || is_safe { Ok(()) } else { Err(self.reaches_past(table, "masks columns")) }
    }

    /// For what can't be held to a row filter, such as `TRUNCATE`.
    pub fn check_unfiltered(self, table: &TableName) -> Result<(), QueryError> {
        let is_filtered = self.guards.set.row_filters(Mode::Enforce, table).next().is_some();
        if is_filtered { Err(self.reaches_past(table, "filters rows")) } else { Ok(()) }
    }

    /// For whatever sees a table's files or changes its definition. A view, or a table that is yet to be made, has no
    /// `outline`, and only the rules that name it count.
    pub fn check_unrestricted(self, table: &TableName, outline: Option<&Outline>) -> Result<(), QueryError> {
        self.check_unfiltered(table)?;
        let masks = outline.map(|it| self.restriction(table, it)).transpose()?.unwrap_or_default().masks;
        if !masks.is_empty()
            || self.guards.set.masks(Mode::Enforce).any(|(target, _)| target.column_of(table).is_some())
        {
            return Err(self.reaches_past(table, "masks columns"));
        }
        self.check_all_columns(Operation::Select, table, outline)
    }

    /// Fails if the user's roles allow the operation on some columns and not on others.
    pub fn check_all_columns(
        self,
        operation: Operation,
        table: &TableName,
        outline: Option<&Outline>,
    ) -> Result<(), QueryError> {
        let user = Warden { rights: &self.rights.without_key(), ..self };
        let has_denied = match outline {
            Some(outline) => !user.denied(operation, table, outline)?.is_empty(),
            None => user.limits_columns_of(table),
        };
        if has_denied && user.may(operation, table).is_ok() {
            let message = format!("not permitted on \"{table}\", as some of its columns are denied");
            return Err(SqlState::InsufficientPrivilege.error(message).with_hint("It could reveal what is hidden."));
        }
        Ok(())
    }

    pub(super) fn check_tables(self, query: &BoundQuery) -> Result<(), QueryError> {
        let target = query.writes.as_ref().map(|writes| writes.table.name());
        for (alias, source) in &query.sources {
            match source {
                // A user who may not read the table that they change finds all its columns denied.
                Source::Iceberg(table) if query.restricted.contains_key(alias) => {
                    let changes_rows =
                        query.writes.iter().flat_map(|it| &it.commands).any(|(it, _)| *it != Command::Insert);
                    if !(changes_rows && target == Some(table.name())) {
                        self.may(Operation::Select, table.name())?;
                    }
                }
                Source::Metadata { table, kind, .. } => {
                    self.may(Operation::Select, table.name())?;
                    if kind.reveals_values(table) {
                        self.check_unrestricted(table.name(), Some(table.outline()))?;
                    } else if *kind == MetadataTable::Snapshots {
                        self.check_unfiltered(table.name())?;
                    }
                }
                Source::Iceberg(_) | Source::System(_) | Source::Temporary(..) => {}
            }
        }
        if let Some(writes) = &query.writes {
            writes.commands.iter().try_for_each(|(it, ids)| self.may_write(operation_of(*it), &writes.table, ids))?;
        }
        Ok(())
    }

    /// A denial of a column in any table that has one doesn't count.
    fn limits_columns_of(self, table: &TableName) -> bool {
        let columns = self.rights.columns(Operation::Select, &table.to_string());
        columns.only.is_some() || columns.except.iter().any(|(_, is_exact)| *is_exact)
    }

    fn refusal(self, operation: Operation, name: &str) -> QueryError {
        let error = SqlState::InsufficientPrivilege.error(format!("permission denied to {operation} on \"{name}\""));
        match self.rights.has_scope(operation.scope()) {
            true => error,
            false => error.with_hint(format!("The key lacks the scope {}.", operation.scope())),
        }
    }

    fn reaches_past(self, table: &TableName, what: &str) -> QueryError {
        let message = format!("not permitted on \"{table}\", as group \"{}\" {what} of it", self.guards.group);
        SqlState::InsufficientPrivilege.error(message).with_hint("It could reveal what is hidden.")
    }
}

pub(super) fn operation_of(command: Command) -> Operation {
    match command {
        Command::Insert => Operation::Insert,
        Command::Update | Command::Merge => Operation::Update,
        Command::Delete => Operation::Delete,
    }
}
