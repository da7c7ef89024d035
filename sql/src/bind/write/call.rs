//! The arguments of `CALL system.…`.

use std::collections::{BTreeMap, HashMap};

use chrono::{DateTime, Utc};
use datafusion::common::ScalarValue;
use icepilot_lake::{Order, SortKey, SortTerm, Transform};
use icepilot_types::{SqlState, Type};

use crate::bind::{Binder, Clause, Context, Parameters, Result, Scope};
use crate::error::unsupported;
use crate::parse::write::call::{self, Takes};
use crate::{Name, Procedure, Query};

/// An argument that is NULL counts as left out.
pub struct BoundCall {
    /// Empty for a routine that takes none.
    pub table: Name,
    /// Reads the rows that `where` picks, so its scan has the conditions to choose files by.
    pub rows: Option<Query>,
    /// The elements of an array or a map, or else one value. None is NULL.
    values: HashMap<&'static str, Vec<ScalarValue>>,
}

pub fn bind_call(procedure: &Procedure, context: &Context, parameters: Parameters) -> Result<BoundCall> {
    let mut binder = Binder::new(context, parameters, procedure.parameter_count);
    let missing = |what: &str| SqlState::InvalidParameterValue.error(format!("{} needs {what}", procedure.routine));
    let mut call = BoundCall { table: Name::new(), rows: None, values: HashMap::new() };
    for name in procedure.arguments.keys() {
        let values = match &binder.argument(procedure, name)?[..] {
            [only] if only.is_null() => continue,
            [ScalarValue::List(list)] => {
                let elements = list.value(0);
                (0..elements.len()).filter_map(|index| ScalarValue::try_from_array(&elements, index).ok()).collect()
            }
            values => values.to_vec(),
        };
        if values.iter().any(ScalarValue::is_null) {
            return Err(missing(&format!("no NULL in {name}")));
        }
        call.values.insert(name, values);
    }
    if procedure.routine.takes_table() {
        call.table = call::table_name(&call.text("table").ok_or_else(|| missing("a table"))?)?;
    }
    if let (Some(catalog), 2) = (&procedure.catalog, call.table.len()) {
        call.table.insert(0, catalog.clone());
    }
    call.rows = call.text("where").map(|text| call::rows_where(call.table.clone(), &text)).transpose()?;
    Ok(call)
}

/// The types of the call's parameters.
pub fn call_parameters(procedure: &Procedure, context: &Context, declared: &[Option<Type>]) -> Result<Vec<Type>> {
    let mut binder = Binder::new(context, Parameters::Declared(declared), procedure.parameter_count);
    for (takes, values) in procedure.arguments.values() {
        for value in values {
            // What is computed from a parameter is no constant yet.
            let value = binder.expr(value, &mut Clause::plain(&Scope::default(), "CALL"))?;
            binder.cast(value, &type_of(*takes))?;
        }
    }
    Ok(binder.parameters())
}

impl BoundCall {
    pub fn texts(&self, name: &str) -> Option<Vec<String>> {
        Some(self.values.get(name)?.iter().filter_map(|value| Some(value.try_as_str()??.into())).collect())
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.texts(name)?.pop()
    }

    pub fn required(&self, name: &str) -> Result<String> {
        self.text(name).ok_or_else(|| SqlState::InvalidParameterValue.error(format!("argument \"{name}\" is needed")))
    }

    pub fn table_names(&self, name: &str) -> Result<Option<Vec<Name>>> {
        self.texts(name).map(|texts| texts.iter().map(|text| call::table_name(text)).collect()).transpose()
    }

    pub fn map(&self, name: &str) -> BTreeMap<String, String> {
        self.texts(name).unwrap_or_default().chunks_exact(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect()
    }

    pub fn integers(&self, name: &str) -> Vec<i64> {
        self.values.get(name).into_iter().flatten().filter_map(|value| value.clone().try_into().ok()).collect()
    }

    pub fn integer(&self, name: &str) -> Option<i64> {
        self.integers(name).pop()
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.values.get(name).is_some_and(|values| *values == [true.into()])
    }

    /// One beyond the calendar counts as its first or last moment.
    pub fn time(&self, name: &str) -> Option<DateTime<Utc>> {
        let micros: i64 = self.values.get(name)?.first()?.clone().try_into().ok()?;
        let extreme = if micros < 0 { DateTime::<Utc>::MIN_UTC } else { DateTime::<Utc>::MAX_UTC };
        Some(DateTime::from_timestamp_micros(micros).unwrap_or(extreme))
    }

    pub fn order(&self, name: &str) -> Result<Option<Order>> {
        let order = |text: String| match call::z_order(&text) {
            Some(columns) => Ok(Order::Z(columns?)),
            None => Ok(Order::of_keys(call::sort_order(&text)?.into_iter().map(sort_key).collect::<Result<_>>()?)),
        };
        self.text(name).map(order).transpose()
    }
}

impl<'a> Binder<'a> {
    fn argument(&mut self, procedure: &'a Procedure, name: &str) -> Result<Vec<ScalarValue>> {
        let Some((takes, values)) = procedure.arguments.get(name) else { return Ok(Vec::new()) };
        values.iter().map(|value| self.constant(value, Some(&type_of(*takes)), "CALL")).collect()
    }
}

fn type_of(takes: Takes) -> Type {
    match takes {
        Takes::Text | Takes::Map => Type::Text,
        Takes::Integer => Type::Int8,
        Takes::Boolean => Type::Bool,
        Takes::Time => Type::Timestamptz,
        Takes::Texts => Type::Array(Type::Text.into()),
        Takes::Integers => Type::Array(Type::Int8.into()),
    }
}

fn sort_key(SortTerm { term, descending, nulls_first }: SortTerm) -> Result<SortKey> {
    match (<[String; 1]>::try_from(term.path), term.transform) {
        (Ok([column]), Transform::Identity) => Ok(SortKey { column, descending, nulls_first }),
        _ => Err(unsupported("a sort_order of anything but columns")),
    }
}
