//! The functions that tell about the catalog's objects.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, lit};
use icepilot_types::{CatalogType, Type};

use super::construct::Constructor;
use super::typed::Typed;
use super::{Binder, Result};
use crate::catalog::{Detail, PG_CATALOG, PG_TEMP};
use crate::function::Viewer;
use crate::{CatalogCall, CatalogFunction, Function, Object};

pub(super) const REGCLASS: Type = Type::Catalog(CatalogType::Regclass);
const UNKNOWN_OID: i64 = 705;
const UTF8_ENCODING: i32 = 6;

impl Binder<'_> {
    pub(super) fn catalog_function(&mut self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        use CatalogFunction as F;
        use Type::{Bool, Int4, Int8, Text};
        const OID: Type = Type::OID;
        let (function, parameters, result): (_, &[Type], _) = match (name, arguments) {
            _ if let Some(ty) = name.strip_prefix("to_").and_then(reg_type) => {
                (F::Find { ty, is_required: false }, &[Text], Type::Catalog(ty))
            }
            ("format_type", _) => (F::FormatType, &[OID, Int4], Text),
            ("oidvectortypes", [types]) if types.unknown => {
                let types = self.resolve(types.clone(), &Type::Catalog(CatalogType::OidVector))?;
                return self.function(name, vec![types]).map(Some);
            }
            ("oidvectortypes", _) => (F::TypeList, &[Type::array_of(OID)], Text),
            ("pg_get_function_arguments" | "pg_get_function_identity_arguments", _) => {
                (F::FunctionArguments, &[OID], Text)
            }
            ("pg_get_function_result", _) => (F::FunctionResult, &[OID], Text),
            ("pg_table_is_visible", _) => (F::IsVisible(CatalogType::Regclass), &[OID], Bool),
            ("pg_type_is_visible", _) => (F::IsVisible(CatalogType::Regtype), &[OID], Bool),
            ("pg_function_is_visible", _) => (F::IsVisible(CatalogType::Regproc), &[OID], Bool),
            ("col_description", _) => (F::Comment, &[OID, Int4], Text),
            ("pg_get_userbyid", _) => (F::UserName, &[OID], Type::NAME),
            ("pg_size_pretty", [Typed { ty: Type::Numeric(_), .. }]) => {
                let bytes = self.cast(arguments[0].clone(), &Int8)?;
                return self.catalog_function(name, &[bytes]);
            }
            ("pg_size_pretty", _) => (F::SizePretty, &[Int8], Text),
            ("parse_ident", _) => (F::ParseIdent, &[Text], Type::array_of(Text)),
            ("pg_database_size", [database]) if database.ty != Text => {
                let Some(oid) = self.converted(arguments, &[OID])? else { return Ok(None) };
                let database = self.about_catalog(F::DatabaseName, oid, Text)?;
                return self.catalog_function(name, &[database]);
            }
            ("pg_database_size", _) => (F::DatabaseSize, &[Text], Int8),
            ("pg_get_viewdef", [view] | [view, _]) => return self.of_relation(F::ViewDefinition, view, Text),
            ("pg_relation_size" | "pg_table_size" | "pg_total_relation_size", [table]) => {
                return self.of_relation(F::RelationSize, table, Int8);
            }
            _ if let Some(object) = privileged(name) => return self.has_privilege(object, arguments),
            _ => return self.derived_from_catalog(name, arguments),
        };
        let arguments = self.converted(arguments, parameters)?;
        arguments.map(|arguments| self.about_catalog(function, arguments, result)).transpose()
    }

    /// Those that need no kernel of their own.
    fn derived_from_catalog(&mut self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        Ok(Some(match (name, arguments) {
            ("pg_my_temp_schema", []) => {
                let directory = self.context.directory.get(Detail::Session)?;
                Typed::new(lit(directory.namespace_named(PG_TEMP).map_or(0, |schema| i64::from(schema.oid))), Type::OID)
            }
            ("current_schemas", [_]) => {
                let Some(mut with_implicit) = self.converted(arguments, &[Type::Bool])? else { return Ok(None) };
                match with_implicit.remove(0).expr {
                    Expr::Literal(ScalarValue::Boolean(Some(is_set)), _) => self.schemas(is_set)?,
                    is_set => Typed::case(
                        [(is_set.clone(), self.schemas(true)?), (!is_set, self.schemas(false)?)],
                        Typed::null(Type::array_of(Type::NAME))?,
                    ),
                }
            }
            // Only relations and their columns have comments.
            ("obj_description", [object]) => {
                return self.catalog_function("col_description", &[object.clone(), Typed::integer(0)]);
            }
            ("obj_description", [object, table]) => {
                let Some(comment) = self.catalog_function(name, std::slice::from_ref(object))? else { return Ok(None) };
                let is_relation = self.compare(table.clone(), Operator::Eq, Typed::text("pg_class"))?;
                Typed::case([(is_relation, comment)], Typed::null(Type::Text)?)
            }
            // The catalog holds expressions as their SQL.
            ("pg_get_expr", [expression, _] | [expression, _, _]) => {
                return self.implicit(expression.clone(), &Type::Text);
            }
            ("pg_encoding_to_char", [encoding]) => {
                let is_utf8 = self.compare(encoding.clone(), Operator::Eq, Typed::integer(UTF8_ENCODING))?;
                Typed::case([(is_utf8, Typed::text("UTF8"))], Typed::null(Type::Text)?).taken_as(Type::NAME)
            }
            ("pg_char_to_encoding", [encoding]) => {
                let name = self.function("upper", vec![encoding.clone()])?;
                let is_utf8 = self.in_list(name, ["UTF8", "UTF-8", "UNICODE"].map(Typed::text).into())?;
                Typed::case([(is_utf8, Typed::integer(UTF8_ENCODING))], Typed::null(Type::Int4)?)
            }
            ("getdatabaseencoding" | "pg_client_encoding", []) => Typed::text("UTF8").taken_as(Type::NAME),
            _ => return self.of_absent_objects(name, arguments),
        }))
    }

    /// A lake has no indexes, constraints, triggers, sequences and so on, so these have one answer for all OIDs.
    fn of_absent_objects(&mut self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        use Type::{Bool, Int4, Text};
        const OID: Type = Type::OID;
        let (boolean, zero) = (|value: bool| Typed::boolean(lit(value)), Typed::new(lit(0_i64), Type::Int8));
        let (parameters, answer): (&[Type], _) = match (name, arguments.len()) {
            ("pg_get_constraintdef" | "pg_get_triggerdef" | "pg_get_ruledef", 2) => (&[OID, Bool], Typed::null(Text)?),
            ("pg_get_indexdef", 3) => (&[OID, Int4, Bool], Typed::null(Text)?),
            (
                "pg_get_constraintdef"
                | "pg_get_triggerdef"
                | "pg_get_ruledef"
                | "pg_get_indexdef"
                | "pg_get_partkeydef"
                | "pg_get_partition_constraintdef"
                | "pg_get_statisticsobjdef"
                | "pg_get_statisticsobjdef_columns"
                | "pg_get_function_sqlbody"
                | "pg_tablespace_location",
                _,
            ) => (&[OID], Typed::null(Text)?),
            ("pg_get_serial_sequence", _) => (&[Text, Text], Typed::null(Text)?),
            ("shobj_description", _) => (&[OID, Text], Typed::null(Text)?),
            ("pg_tablespace_size", _) => (&[OID], Typed::null(Type::Int8)?),
            ("pg_indexes_size", _) => (&[REGCLASS], zero),
            ("pg_stat_get_numscans", _) => (&[OID], zero),
            ("pg_relation_is_publishable", _) => (&[REGCLASS], boolean(false)),
            ("pg_is_other_temp_schema", _) => (&[OID], boolean(false)),
            // Whichever of these exist are in `pg_catalog`.
            (
                "pg_collation_is_visible"
                | "pg_conversion_is_visible"
                | "pg_opclass_is_visible"
                | "pg_operator_is_visible"
                | "pg_opfamily_is_visible"
                | "pg_statistics_obj_is_visible"
                | "pg_ts_config_is_visible"
                | "pg_ts_dict_is_visible"
                | "pg_ts_parser_is_visible"
                | "pg_ts_template_is_visible",
                _,
            ) => (&[OID], boolean(true)),
            _ => return Ok(None),
        };
        let Some(mut arguments) = self.converted(arguments, parameters)? else { return Ok(None) };
        if answer.is_null() {
            return Ok(Some(answer));
        }
        let null = Typed::null(answer.ty.clone())?;
        Ok(Some(Typed::case([(arguments.remove(0).expr.is_not_null(), answer)], null)))
    }

    pub(super) fn about_catalog(
        &self,
        function: CatalogFunction,
        arguments: Vec<Typed>,
        result: Type,
    ) -> Result<Typed> {
        Ok(Typed::call(self.catalog_call(function)?, arguments, result))
    }

    pub(super) fn catalog_call(&self, function: CatalogFunction) -> Result<Function> {
        let context = self.context;
        let directory = function.detail().map(|detail| context.directory.get(detail)).transpose()?;
        let (user, namespaces) = (context.user.to_owned(), context.search_path.namespaces.to_vec());
        let viewer = directory.map(|directory| Viewer { directory, user, namespaces });
        Ok(Function::Catalog(CatalogCall { function, viewer }))
    }

    fn of_relation(&mut self, function: CatalogFunction, relation: &Typed, result: Type) -> Result<Option<Typed>> {
        let relation = self.object(relation, &REGCLASS)?;
        relation.map(|relation| self.about_catalog(function, vec![relation], result)).transpose()
    }

    /// An argument that gives an object by its OID or by its name. As in PostgreSQL, a parameter is a name.
    fn object(&mut self, value: &Typed, ty: &Type) -> Result<Option<Typed>> {
        let value = self.resolve(value.clone(), &Type::Text)?;
        if value.ty == Type::Text { self.cast(value, ty).map(Some) } else { self.implicit(value, &Type::OID) }
    }

    fn has_privilege(&mut self, object: Object, arguments: &[Typed]) -> Result<Option<Typed>> {
        let (user, rest) = match arguments.split_first() {
            Some((user, rest)) if rest.len() == 2 + usize::from(object == Object::Column) => (user.clone(), rest),
            _ => (Typed::text(self.context.user), arguments),
        };
        let (subject, column, privileges) = match rest {
            [subject, privileges] if object != Object::Column => (subject, None, privileges),
            [subject, column, privileges] if object == Object::Column => (subject, Some(column), privileges),
            _ => return Ok(None),
        };
        let user = match self.object(&user, &Type::Text)? {
            Some(user) if user.ty.is_oid() => {
                Some(self.about_catalog(CatalogFunction::UserName, vec![user], Type::Text)?)
            }
            named => named,
        };
        let named_as = match object {
            Object::Table | Object::Column => REGCLASS,
            Object::Function => Type::Catalog(CatalogType::Regproc),
            Object::Schema | Object::Database | Object::Role => Type::Text,
        };
        let mut operands =
            vec![user, self.object(subject, &named_as)?, self.implicit(privileges.clone(), &Type::Text)?];
        if let Some(column) = column {
            operands
                .push(self.implicit(column.clone(), if column.ty == Type::Text { &Type::Text } else { &Type::Int4 })?);
        }
        let operands: Option<_> = operands.into_iter().collect();
        operands
            .map(|operands| self.about_catalog(CatalogFunction::HasPrivilege(object), operands, Type::Bool))
            .transpose()
    }

    /// Those of the search path that exist.
    fn schemas(&mut self, with_implicit: bool) -> Result<Typed> {
        let (directory, written) = (self.context.directory.get(Detail::Names)?, self.context.search_path.namespaces);
        let implicit =
            [PG_TEMP, PG_CATALOG].into_iter().filter(|name| with_implicit && !written.iter().any(|it| it == name));
        let names = implicit.chain(written.iter().map(String::as_str));
        let names = names.filter(|name| directory.namespace_named(name).is_some()).map(Typed::text).collect();
        let names = self.construct(Constructor::Array, names)?;
        Ok(names.taken_as(Type::array_of(Type::NAME)))
    }
}

/// `pg_typeof`
pub(super) fn type_of_value(value: &Typed) -> Typed {
    let oid = if value.unknown { UNKNOWN_OID } else { value.ty.oid().into() };
    Typed::new(lit(oid), Type::Catalog(CatalogType::Regtype))
}

fn reg_type(name: &str) -> Option<CatalogType> {
    CatalogType::ALL.into_iter().find(|ty| ty.names_an_object() && ty.name() == name)
}

fn privileged(function: &str) -> Option<Object> {
    Some(match function {
        "has_table_privilege" | "has_any_column_privilege" => Object::Table,
        "has_column_privilege" => Object::Column,
        "has_schema_privilege" => Object::Schema,
        "has_database_privilege" => Object::Database,
        "has_function_privilege" => Object::Function,
        "pg_has_role" => Object::Role,
        _ => return None,
    })
}
