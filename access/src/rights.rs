//! What a user's roles allow, less what the scopes of their key leave out. Tables are known here by their full names.

use strum::VariantArray;

use crate::Pattern;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Operation {
    Select,
    Insert,
    Update,
    /// `TRUNCATE` too.
    Delete,
    Create,
    Alter,
    Drop,
    /// Procedures that change a table's files, and not its rows.
    Maintain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantArray)]
pub enum Scope {
    #[strum(serialize = "tables:read")]
    TablesRead,
    #[strum(serialize = "tables:write")]
    TablesWrite,
    #[strum(serialize = "tables:delete")]
    TablesDelete,
    #[strum(serialize = "policies:read")]
    PoliciesRead,
    #[strum(serialize = "policies:write")]
    PoliciesWrite,
    #[strum(serialize = "approvals:write")]
    ApprovalsWrite,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub tables: Pattern,
    pub operations: Vec<Operation>,
    /// A denial wins over whatever allows.
    pub denies: bool,
    /// `None` is the whole table.
    pub columns: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rights {
    pub grants: Vec<Grant>,
    is_admin: bool,
    is_approver: bool,
    scopes: Vec<Scope>,
}

/// The columns that an operation may touch in a table on which it is allowed.
pub struct Columns<'a> {
    /// `None` is all of them.
    pub only: Option<Vec<&'a str>>,
    /// Each with whether the denial names this very table, so that it must have such a column.
    pub except: Vec<(&'a str, bool)>,
}

impl Operation {
    pub fn scope(self) -> Scope {
        match self {
            Self::Select => Scope::TablesRead,
            Self::Insert | Self::Update | Self::Create | Self::Alter | Self::Maintain => Scope::TablesWrite,
            Self::Delete | Self::Drop => Scope::TablesDelete,
        }
    }
}

impl Columns<'_> {
    pub fn are_all(&self) -> bool {
        self.only.is_none() && self.except.is_empty()
    }
}

impl Grant {
    /// What a user without roles has.
    pub fn everything() -> Self {
        Self { tables: Pattern("*".into()), operations: Operation::VARIANTS.into(), denies: false, columns: None }
    }

    fn covers(&self, operation: Operation, table: &str) -> bool {
        self.operations.contains(&operation)
            && if self.denies { self.tables.matches_in_any_case(table) } else { self.tables.matches(table) }
    }
}

impl Rights {
    pub fn new(grants: Vec<Grant>, is_admin: bool, is_approver: bool) -> Self {
        Self { grants, is_admin, is_approver, scopes: Scope::VARIANTS.into() }
    }

    pub(crate) fn within(self, scopes: Vec<Scope>) -> Self {
        Self { scopes, ..self }
    }

    /// For where having a right is a reason to refuse: a narrow key must not get round that.
    pub fn without_key(&self) -> Self {
        self.clone().within(Scope::VARIANTS.into())
    }

    pub fn has_scope(&self, scope: Scope) -> bool {
        self.scopes.contains(&scope)
    }

    /// On at least some columns.
    pub fn allows(&self, operation: Operation, table: &str) -> bool {
        let covering = || self.grants.iter().filter(|grant| grant.covers(operation, table));
        self.has_scope(operation.scope())
            && covering().any(|grant| !grant.denies)
            && !covering().any(|grant| grant.denies && grant.columns.is_none())
    }

    /// On a table of any name there, which is what it takes to do the same to the namespace itself.
    pub fn allows_throughout(&self, operation: Operation, catalog: &str, namespace: &str) -> bool {
        self.allows(operation, &format!("{catalog}.{namespace}.\0"))
    }

    /// Whether they may learn if the table exists, as any operation on it would tell them.
    pub fn knows(&self, table: &str) -> bool {
        Operation::VARIANTS.iter().any(|operation| self.allows(*operation, table))
    }

    /// Whether a grant gives the operation on any table.
    pub fn allows_somewhere(&self, operation: Operation) -> bool {
        self.has_scope(operation.scope())
            && self.grants.iter().any(|it| !it.denies && it.operations.contains(&operation))
    }

    pub fn knows_catalog(&self, catalog: &str) -> bool {
        self.reaches_into(catalog)
    }

    /// Whether a grant may be about a table in the catalog or the namespace of that full name.
    pub fn reaches_into(&self, name: &str) -> bool {
        self.grants.iter().any(|grant| !grant.denies && grant.tables.reaches_into(&format!("{name}.")))
    }

    /// Whether they may see it even if it has no table that they may read.
    pub fn knows_namespace(&self, catalog: &str, namespace: &str) -> bool {
        let allows = |operation| self.allows_throughout(operation, catalog, namespace);
        allows(Operation::Select) || allows(Operation::Create)
    }

    pub fn columns(&self, operation: Operation, table: &str) -> Columns<'_> {
        let mut columns = Columns { only: Some(Vec::new()), except: Vec::new() };
        for grant in self.grants.iter().filter(|grant| grant.covers(operation, table)) {
            let names = grant.columns.iter().flatten().map(String::as_str);
            match (grant.denies, &grant.columns, &mut columns.only) {
                (true, ..) => columns.except.extend(names.map(|name| (name, grant.tables.is_exact()))),
                (false, Some(_), Some(only)) => only.extend(names),
                (false, _, only) => *only = None,
            }
        }
        columns
    }

    /// Whether no table or column of these catalogs is closed to the operation.
    pub fn allows_everywhere<'c>(&self, operation: Operation, mut catalogs: impl Iterator<Item = &'c str>) -> bool {
        let is_whole = |table: &str| self.allows(operation, table) && self.columns(operation, table).only.is_none();
        !self.grants.iter().any(|grant| grant.denies && grant.operations.contains(&operation))
            && catalogs.all(|catalog| is_whole(&format!("{catalog}.\0.\0")))
    }

    /// Other users' queries, and the whole audit chain.
    pub fn sees_everyone(&self) -> bool {
        self.is_admin && self.has_scope(Scope::PoliciesRead)
    }

    /// The tags of columns, and where files are written.
    pub fn sets_policy(&self) -> bool {
        self.is_admin && self.has_scope(Scope::PoliciesWrite)
    }

    pub fn approves(&self) -> bool {
        (self.is_admin || self.is_approver) && self.has_scope(Scope::ApprovalsWrite)
    }
}
