//! The types and defaults of `CREATE TABLE` and `ALTER TABLE`.

use arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use icepilot_lake::{Alteration, Definition, LakeError, NewColumn, Table};
use icepilot_types::{SqlState, Type};
use sqlparser::ast;

use crate::bind::names::type_of;
use crate::bind::scope::{Clause, Scope};
use crate::bind::{Binder, Context, Parameters, Result};
use crate::error::unsupported;
use crate::parse::write::alter::Step;
use crate::parse::write::create::ColumnSyntax;
use crate::{AlterTable, CreateTable, from_lake};

/// `selected` has the columns of the statement's query, if it has one.
pub fn bind_definition(create: &CreateTable, selected: Option<&Schema>, context: &Context) -> Result<Definition> {
    let mut binder = Binder::new(context, Parameters::Values(&[]), 0);
    let mut columns = match selected {
        Some(selected) => Definition::of(selected).columns,
        None => create.columns.iter().map(|column| binder.new_column(column)).collect::<Result<_>>()?,
    };
    if create.column_names.len() > columns.len() {
        return Err(SqlState::SyntaxError.error("too many column names were specified"));
    }
    columns.iter_mut().zip(&create.column_names).for_each(|(column, name)| column.name.clone_from(name));
    let CreateTable { partitioning, sort_order, properties, .. } = create.clone();
    Ok(Definition { columns, partitioning, sort_order, properties })
}

pub fn bind_alterations(alter: &AlterTable, table: &Table, context: &Context) -> Result<Vec<Alteration>> {
    let mut binder = Binder::new(context, Parameters::Values(&[]), 0);
    let alterations = alter.0.iter().map(|step| {
        Ok(match step {
            Step::AddColumn { parent, column, if_not_exists } => {
                let (parent, if_not_exists) = (parent.clone(), *if_not_exists);
                Alteration::AddColumn { parent, column: binder.new_column(column)?, if_not_exists }
            }
            Step::SetType(path, to) => Alteration::Promote { path: path.clone(), to: type_of(to)?.to_arrow() },
            Step::SetDefault(name, value) => {
                let column = table.column(name).ok_or_else(|| from_lake(&LakeError::NoSuchColumn(name.clone())))?;
                let stored = column.data_type.as_ref().ok();
                let ty = stored.and_then(Type::from_arrow).filter(|ty| Some(&ty.to_arrow()) == stored);
                let ty = ty.ok_or_else(|| unsupported("a default of this column's type"))?;
                Alteration::SetDefault { path: vec![name.clone()], value: binder.default(value, &ty, name)? }
            }
            Step::Ready(alteration) => alteration.clone(),
        })
    });
    alterations.collect()
}

impl<'a> Binder<'a> {
    fn new_column(&mut self, column: &'a ColumnSyntax) -> Result<NewColumn> {
        let ColumnSyntax { name, data_type, required, default, comment } = column;
        let ty = type_of(data_type)?;
        let default = default.as_ref().map(|value| self.default(value, &ty, name)).transpose()?.flatten();
        Ok(NewColumn {
            name: name.clone(),
            data_type: ty.to_arrow(),
            required: *required,
            default,
            comment: comment.clone(),
        })
    }

    /// Iceberg stores a value, so `now()` would be one moment forever.
    fn default(&mut self, value: &'a ast::Expr, ty: &Type, column: &str) -> Result<Option<ScalarValue>> {
        let refusal = || unsupported(format_args!("a default for column \"{column}\" that is not a constant"));
        if !is_literal(value) {
            return Err(refusal());
        }
        let value = self.expr(value, &mut Clause::plain(&Scope::default(), "DEFAULT"))?;
        let value = self.assign(value, ty, column)?.literal().cloned().ok_or_else(refusal)?;
        Ok(Some(value).filter(|value| !value.is_null()))
    }
}

fn is_literal(expr: &ast::Expr) -> bool {
    match expr {
        ast::Expr::Value(_) | ast::Expr::TypedString(_) => true,
        ast::Expr::Nested(expr) | ast::Expr::UnaryOp { expr, .. } | ast::Expr::Cast { expr, .. } => is_literal(expr),
        _ => false,
    }
}
