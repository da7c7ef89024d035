//! The arguments of `CALL system.rewrite_data_files`.

use std::collections::BTreeMap;

use datafusion::common::ScalarValue;
use icepilot_lake::{SortKey, SortTerm, Transform};
use icepilot_types::{SqlState, Type};

use crate::bind::{Binder, Context, Parameters, Result};
use crate::error::unsupported;
use crate::parse::write::call;
use crate::{Name, Procedure, Query};

pub struct RewriteCall {
    pub table: Name,
    pub strategy: Option<String>,
    pub sort_order: Option<Vec<SortKey>>,
    pub options: BTreeMap<String, String>,
    /// Reads the rows that `where` picks, so its scan has the conditions to choose files by.
    pub rows: Option<Query>,
    pub dry_run: bool,
}

pub fn bind_call(procedure: &Procedure, context: &Context, parameters: Parameters) -> Result<RewriteCall> {
    let mut binder = Binder::new(context, parameters, procedure.parameter_count);
    let mut texts = |name| -> Result<Vec<Option<String>>> {
        let text = |value: ScalarValue| value.try_as_str().flatten().map(String::from);
        Ok(binder.argument(procedure, name)?.into_iter().map(text).collect())
    };
    let missing = |what: &str| SqlState::InvalidParameterValue.error(format!("rewrite_data_files needs {what}"));
    let mut table = call::table_name(&texts("table")?.pop().flatten().ok_or_else(|| missing("a table"))?)?;
    if let (Some(catalog), 2) = (&procedure.catalog, table.len()) {
        table.insert(0, catalog.clone());
    }
    let options = texts("options")?.into_iter().collect::<Option<Vec<_>>>().ok_or_else(|| missing("no NULL option"))?;
    let sort_order = texts("sort_order")?.pop().flatten().map(|text| call::sort_order(&text)).transpose()?;
    Ok(RewriteCall {
        strategy: texts("strategy")?.pop().flatten(),
        sort_order: sort_order.map(|terms| terms.into_iter().map(sort_key).collect()).transpose()?,
        options: options.chunks(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect(),
        rows: texts("where")?.pop().flatten().map(|text| call::rows_where(table.clone(), &text)).transpose()?,
        dry_run: binder.argument(procedure, "dry_run")? == [true.into()],
        table,
    })
}

/// The types of the call's parameters.
pub fn call_parameters(procedure: &Procedure, context: &Context, declared: &[Option<Type>]) -> Result<Vec<Type>> {
    let mut binder = Binder::new(context, Parameters::Declared(declared), procedure.parameter_count);
    procedure.arguments.keys().try_for_each(|name| binder.argument(procedure, name).map(drop))?;
    Ok(binder.parameters())
}

impl<'a> Binder<'a> {
    fn argument(&mut self, procedure: &'a Procedure, name: &str) -> Result<Vec<ScalarValue>> {
        let ty = if name == "dry_run" { Type::Bool } else { Type::Text };
        let values = procedure.arguments.get(name).into_iter().flatten();
        values.map(|value| self.constant(value, Some(&ty), "CALL")).collect()
    }
}

fn sort_key(SortTerm { term, descending, nulls_first }: SortTerm) -> Result<SortKey> {
    match (<[String; 1]>::try_from(term.path), term.transform) {
        (Ok([column]), Transform::Identity) => Ok(SortKey { column, descending, nulls_first }),
        _ => Err(unsupported("a sort_order of anything but columns")),
    }
}
