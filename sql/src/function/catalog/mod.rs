//! The functions that tell about the catalog, and the casts of its types. Only the proxy's own engine runs them.

mod names;
mod privilege;
mod type_name;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::Int64Type;
use icepilot_types::{CatalogType, QueryError, SqlState, Type, Zone, list_array, parse_column};

use super::Call;
use super::nested::{child, with_children};
use super::rows::{Row, Rows, Values};
use crate::SearchPath;
use crate::catalog::{Detail, Directory, Oid, Relation, RelationKind, builtin_function, builtin_type};
pub use privilege::Object;
use type_name::format_type;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CatalogFunction {
    /// From text to a type that needs no lookup.
    Read(Type),
    /// The text of a `reg` type. Like `Find`, it takes an array too.
    NameOf(CatalogType),
    /// From text to a `reg` type. An object that doesn't exist is NULL unless it is required.
    Find {
        ty: CatalogType,
        is_required: bool,
    },
    /// Of a type and its modifier, which may be NULL.
    FormatType,
    /// Of an `oidvector`.
    TypeList,
    FunctionArguments,
    FunctionResult,
    /// Whether an object's bare name means it.
    IsVisible(CatalogType),
    /// Of a relation and the position of a column, or 0 for its own.
    Comment,
    ViewDefinition,
    RelationSize,
    /// Of its name.
    DatabaseSize,
    DatabaseName,
    UserName,
    /// Of a user's name, an object and a list of privileges, and then perhaps a column.
    HasPrivilege(Object),
    SizePretty,
    ParseIdent,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CatalogCall {
    pub function: CatalogFunction,
    /// It is there if the function has a [`CatalogFunction::detail`].
    pub(crate) viewer: Option<Viewer>,
}

/// Who looks at the catalog, and what they see.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Viewer {
    pub directory: Arc<Directory>,
    pub user: String,
    pub namespaces: Vec<String>,
}

impl CatalogFunction {
    /// How much of the catalog it reads.
    pub(crate) fn detail(&self) -> Option<Detail> {
        use CatalogType::{Regclass, Regnamespace, Regrole};
        match self {
            Self::NameOf(ty) | Self::Find { ty, .. } | Self::IsVisible(ty) => match ty {
                Regclass | Regnamespace => Some(Detail::Names),
                Regrole => Some(Detail::Session),
                _ => None,
            },
            Self::DatabaseName | Self::UserName => Some(Detail::Session),
            Self::Comment | Self::ViewDefinition | Self::RelationSize | Self::DatabaseSize => Some(Detail::Structures),
            Self::HasPrivilege(Object::Column) => Some(Detail::Structures),
            Self::HasPrivilege(_) => Some(Detail::Names),
            Self::Read(_) | Self::FormatType | Self::TypeList | Self::FunctionArguments | Self::FunctionResult => None,
            Self::SizePretty | Self::ParseIdent => None,
        }
    }
}

impl Viewer {
    fn search_path(&self) -> SearchPath<'_> {
        SearchPath { catalog: &self.directory.database, namespaces: &self.namespaces }
    }

    /// The one that the first argument is the OID of.
    fn relation(&self, row: Row) -> Option<&Relation> {
        self.directory.relation(oid(row, 0))
    }

    fn database_size(&self, name: &str) -> Result<Option<i64>, QueryError> {
        let directory = &self.directory;
        if directory.databases.iter().all(|database| database.name != name) {
            return Err(no_database(name));
        }
        let sizes = directory.relations().iter().filter_map(|relation| relation.structure.bytes);
        Ok((name == directory.database).then(|| signed(sizes.fold(0, u64::saturating_add))))
    }
}

impl CatalogCall {
    pub(super) fn evaluate(&self, call: &Call, arguments: &[ArrayRef]) -> Values {
        use CatalogFunction as F;
        let rows = Rows::strict(arguments);
        let type_list = |types: &mut dyn Iterator<Item = Oid>| -> String {
            types.map(|ty| format_type(ty, None)).collect::<Vec<_>>().join(", ")
        };
        match &self.function {
            F::NameOf(_) | F::Find { .. } if arguments[0].data_type().is_nested() => {
                with_children(&arguments[0], &call.result, vec![self.evaluate(call, &[child(&arguments[0], 0)?])?])
            }
            F::Read(ty) => {
                parse_column(&arguments[0].as_string::<i32>().iter().collect::<Vec<_>>(), ty, &Zone::default())
            }
            F::NameOf(ty) => rows.texts(|row| self.name_of(*ty, oid(row, 0)).map(Some)),
            F::Find { ty, is_required } => rows.primitives::<Int64Type>(&Type::Int8, |row| {
                Ok(self.find(*ty, row.text(0), *is_required)?.map(i64::from))
            }),
            F::FormatType => Rows::requiring(1, arguments)
                .texts(|row| Ok(Some(format_type(oid(row, 0), row.is_given(1).then(|| row.integer(1)))))),
            F::TypeList => rows.texts(|row| {
                let types = arguments[0].as_list::<i32>().value(row.index);
                Ok(Some(type_list(&mut types.as_primitive::<Int64Type>().iter().flatten().map(|ty| ty as Oid))))
            }),
            F::FunctionArguments => rows.texts(|row| {
                Ok(builtin_function(oid(row, 0)).map(|function| type_list(&mut function.arguments.iter().copied())))
            }),
            F::FunctionResult => {
                rows.texts(|row| Ok(builtin_function(oid(row, 0)).map(|function| format_type(function.result, None))))
            }
            F::IsVisible(CatalogType::Regtype) => rows.booleans(|row| Ok(builtin_type(oid(row, 0)).map(|_| true))),
            F::IsVisible(CatalogType::Regproc) => rows.booleans(|row| Ok(builtin_function(oid(row, 0)).map(|_| true))),
            F::IsVisible(_) => {
                let viewer = self.viewer()?;
                let is_visible = |relation| viewer.directory.is_visible(relation, viewer.search_path());
                rows.booleans(|row| Ok(viewer.relation(row).map(is_visible)))
            }
            F::Comment => rows.texts(|row| Ok(self.viewer()?.relation(row).and_then(|it| comment(it, row.integer(1))))),
            F::ViewDefinition => {
                rows.texts(|row| Ok(self.viewer()?.relation(row).and_then(|view| view.structure.sql.as_deref())))
            }
            F::RelationSize => rows.primitives::<Int64Type>(&Type::Int8, |row| {
                Ok(self.viewer()?.relation(row).and_then(|relation| match relation.kind {
                    RelationKind::View => Some(0),
                    RelationKind::Table | RelationKind::Temporary => relation.structure.bytes.map(signed),
                }))
            }),
            F::DatabaseSize => {
                rows.primitives::<Int64Type>(&Type::Int8, |row| self.viewer()?.database_size(row.text(0)))
            }
            F::DatabaseName => rows.texts(|row| {
                let databases = &self.viewer()?.directory.databases;
                Ok(databases.iter().find(|database| database.oid == oid(row, 0)).map(|database| &database.name))
            }),
            F::UserName => rows.texts(|row| {
                let name = self.viewer()?.directory.role(oid(row, 0)).map(|role| role.name.clone());
                Ok(name.or_else(|| Some(format!("unknown (OID={})", oid(row, 0)))))
            }),
            F::HasPrivilege(object) => {
                rows.booleans(|row| self.viewer()?.has_privilege(*object, row, &call.parameters))
            }
            F::SizePretty => rows.texts(|row| Ok(Some(size_pretty(row.get::<Int64Type>(0))))),
            F::ParseIdent => {
                let parse = |row: Row| names::parse_ident(row.text(0), SqlState::InvalidParameterValue).map(Some);
                let lists: Vec<_> = rows.map(parse).collect::<Result<_, _>>()?;
                let parts = StringArray::from_iter_values(lists.iter().flatten().flatten().collect::<Vec<_>>());
                list_array(lists.iter().map(|parts| parts.as_ref().map(Vec::len)), Arc::new(parts))
            }
        }
    }

    fn viewer(&self) -> Result<&Viewer, QueryError> {
        self.viewer.as_ref().ok_or_else(|| SqlState::InternalError.error("a catalog function has no catalog"))
    }
}

fn oid(row: Row, argument: usize) -> Oid {
    row.get::<Int64Type>(argument) as Oid
}

fn signed(bytes: u64) -> i64 {
    bytes.try_into().unwrap_or(i64::MAX)
}

fn no_database(name: &str) -> QueryError {
    SqlState::InvalidCatalogName.error(format!("database \"{name}\" does not exist"))
}

fn comment(relation: &Relation, position: i32) -> Option<&str> {
    match usize::try_from(position).ok()?.checked_sub(1) {
        None => relation.structure.comment.as_deref(),
        Some(index) => relation.structure.columns.get(index)?.comment.as_deref(),
    }
}

/// In the first unit that brings it under 10,240, rounded half away from zero.
fn size_pretty(bytes: i64) -> String {
    let (mut count, mut unit) = (i128::from(bytes), "bytes");
    for (power, larger) in (1..).zip(["kB", "MB", "GB", "TB", "PB"]) {
        if count.abs() < 10_240 {
            break;
        }
        let halves = i128::from(bytes) / (1 << (10 * power - 1));
        (count, unit) = ((halves + halves.signum()) / 2, larger);
    }
    format!("{count} {unit}")
}
