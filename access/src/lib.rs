//! Who someone is, and what they may do: passwords, API keys, OIDC tokens and roles.
//!
//! Only [`Logins`] makes a [`Principal`], and every wire format asks it, so a login means the same on all of them.
//! Nothing here knows of plans or tables beyond their names.

mod credential;
mod keys;
mod logins;
mod oidc;
mod pattern;
mod principal;
mod rights;
mod throttle;
mod ticket;
mod users;

pub use credential::{Password, Proof, Verifier};
pub use keys::{NewKey, without_keys};
pub use logins::{Caller, Challenge, Logins, TOKEN_USER};
pub use oidc::{Membership, OidcSettings, is_private_url};
pub use pattern::Pattern;
pub use principal::{Method, Principal, Standing};
pub use rights::{Columns, Grant, Operation, Rights, Scope};
pub use ticket::TICKET_LIFETIME;
pub use users::{User, Users};
