//! Wire formats, to and from the narrow traits in [`Backend`] and [`Session`].
//!
//! Nothing here knows of engines or routing, and nothing a client sends may cause a panic.

mod accept;
mod authorization;
mod backend;
mod flight;
mod http;
pub mod iceberg;
mod limits;
pub mod mcp;
mod mysql;
pub mod openlineage;
mod postgres;
mod relay;
pub mod single;
mod tls;

pub use accept::Listener;
pub use authorization::Authorization;
pub use backend::*;
pub use flight::serve_flight;
pub use http::{HttpCaller, serve_http};
pub use limits::Limits;
pub use mysql::{Kill, MYSQL_VERSION, MysqlBackend, MysqlModes, MysqlSession, Process, serve_mysql};
pub use postgres::serve_postgres;
pub use relay::{Cancel, Relay};
pub use tls::{Tls, TlsError};
