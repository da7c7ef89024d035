//! The relations of `pg_catalog` about the session: its databases, its roles and its settings.

use icepilot_sql::catalog::Directory;

use crate::gateway::request::Request;
use crate::gateway::system::{Columns, booleans, integers, texts};

pub(super) fn pg_database(directory: &Directory) -> Columns {
    let rows = &directory.databases;
    vec![
        ("oid", integers(rows, |database| Some(database.oid))),
        ("datname", texts(rows, |database| Some(&database.name))),
    ]
}

pub(super) fn pg_roles(directory: &Directory, user: &str) -> Columns {
    let rows = &directory.roles;
    vec![
        ("oid", integers(rows, |role| Some(role.oid))),
        ("rolname", texts(rows, |role| Some(&role.name))),
        ("rolsuper", booleans(rows, |role| role.is_admin)),
        ("rolcanlogin", booleans(rows, |role| role.name == user)),
    ]
}

pub(super) fn pg_user(directory: &Directory, user: &str) -> Columns {
    let rows: Vec<_> = directory.roles.iter().filter(|role| role.name == user).collect();
    vec![
        ("usesysid", integers(&rows, |role| Some(role.oid))),
        ("usename", texts(&rows, |role| Some(&role.name))),
        ("usesuper", booleans(&rows, |role| role.is_admin)),
    ]
}

pub(super) fn pg_settings(request: &Request) -> Columns {
    let rows = &request.all_settings();
    let default = texts(rows, |entry| Some(entry.default));
    vec![
        ("name", texts(rows, |entry| Some(&entry.name))),
        ("setting", texts(rows, |entry| Some(&entry.value))),
        ("short_desc", texts(rows, |entry| Some(entry.description))),
        ("context", texts(rows, |entry| Some(if entry.is_fixed { "internal" } else { "user" }))),
        ("source", texts(rows, |entry| Some(if entry.value == entry.default { "default" } else { "session" }))),
        ("boot_val", default.clone()),
        ("reset_val", default),
    ]
}
