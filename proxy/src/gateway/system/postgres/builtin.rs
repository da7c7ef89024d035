//! The relations of `pg_catalog` that are the same for everyone.

use std::sync::Arc;

use arrow::array::ListArray;
use arrow::datatypes::Int64Type;
use icepilot_sql::catalog::{BuiltinFunction, FUNCTIONS, Oid, TYPES};

use crate::gateway::system::{Columns, booleans, integers, texts};

pub(super) const COLLATIONS: [(Oid, &str); 3] = [(100, "default"), (950, "C"), (951, "POSIX")];

pub(super) fn one_row(oid: Oid) -> Columns {
    vec![("oid", integers(&[oid], |oid| Some(*oid)))]
}

pub(super) fn pg_type() -> Columns {
    let rows = &TYPES[..];
    let function = |position: usize| integers(rows, |ty| Some(ty.io[position]));
    vec![
        ("oid", integers(rows, |ty| Some(ty.oid))),
        ("typname", texts(rows, |ty| Some(&ty.name))),
        ("typlen", integers(rows, |ty| Some(ty.length))),
        ("typbyval", booleans(rows, |ty| ty.is_by_value())),
        ("typtype", texts(rows, |ty| Some(ty.kind.to_string()))),
        ("typcategory", texts(rows, |ty| Some(ty.category.to_string()))),
        ("typispreferred", booleans(rows, |ty| ty.is_preferred())),
        ("typelem", integers(rows, |ty| Some(ty.element))),
        ("typarray", integers(rows, |ty| Some(ty.array))),
        ("typinput", function(0)),
        ("typoutput", function(1)),
        ("typreceive", function(2)),
        ("typsend", function(3)),
        ("typalign", texts(rows, |ty| Some(ty.align.to_string()))),
        ("typstorage", texts(rows, |ty| Some(ty.storage.to_string()))),
        ("typcollation", integers(rows, |ty| Some(ty.collation))),
    ]
}

pub(super) fn pg_proc() -> Columns {
    let rows = &FUNCTIONS[..];
    let arguments = |function: &'static BuiltinFunction| Some(function.arguments.iter().map(|ty| Some(i64::from(*ty))));
    vec![
        ("oid", integers(rows, |function| Some(function.oid))),
        ("proname", texts(rows, |function| Some(&function.name))),
        ("pronargs", integers(rows, |function| Some(function.arguments.len()))),
        ("prorettype", integers(rows, |function| Some(function.result))),
        ("proargtypes", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(rows.iter().map(arguments)))),
        ("prosrc", texts(rows, |function| Some(&function.name))),
    ]
}

pub(super) fn pg_collation() -> Columns {
    let locale = texts(&COLLATIONS, |(_, name)| Some(name).filter(|name| **name != "default"));
    vec![
        ("oid", integers(&COLLATIONS, |(oid, _)| Some(*oid))),
        ("collname", texts(&COLLATIONS, |(_, name)| Some(name))),
        ("collprovider", texts(&COLLATIONS, |(_, name)| Some(if *name == "default" { "d" } else { "c" }))),
        ("collcollate", locale.clone()),
        ("collctype", locale),
    ]
}
