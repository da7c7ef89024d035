//! Wire formats, to and from the narrow traits in [`Backend`] and [`Session`].
//!
//! Nothing here knows of engines or routing, and nothing a client sends may cause a panic.

mod accept;
mod backend;
mod flight;
pub mod iceberg;
mod postgres;

pub use backend::{Backend, Client, Description, Login, Protocol, Reply, Rows, Session, Transaction};
pub use flight::serve_flight;
pub use postgres::serve_postgres;
