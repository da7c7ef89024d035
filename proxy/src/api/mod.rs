//! `/api/v1`. The console and the commands are its clients, and the same handlers serve a command without a server.

pub mod approvals;
pub mod audit;
pub mod config;
pub mod contracts;
mod failure;
pub mod incidents;
pub mod keys;
mod lineage;
mod overview;
pub mod queries;
mod route;
pub mod servers;
mod session;
mod sql;
pub mod tables;

use std::sync::Arc;

use axum::{Extension, Router};
use chrono::{DateTime, SubsecRound, Utc};
use icepilot_access::Principal;
use icepilot_maintenance::Sentinel;
use icepilot_protocols::Protocol;
use icepilot_store::Store;
use icepilot_types::SqlState;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::{Config, anyone};
use crate::gateway::{Gateway, Viewer};
use crate::state;
pub use failure::Failure;
use route::Routes;
pub use session::logged_in;

pub const BASE: &str = "/api/v1";
const DEFAULT_PAGE: u32 = 100;
const MAX_PAGE: u32 = 1000;

type Answer<T> = Result<T, Failure>;

#[derive(Clone)]
enum Api {
    Server(Gateway),
    /// In a command, which has only the server's files.
    Files(Arc<Config>, Store),
}

/// What a handler is given, beside its input.
struct Call {
    api: Api,
    caller: Arc<Principal>,
    /// The parameter of its path, if that has one.
    subject: String,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Remark {
    pub comment: Option<String>,
}

pub fn routes(gateway: Gateway, sentinel: Arc<Sentinel>) -> Router {
    let mut routes = resources(Api::Server(gateway.clone()));
    let by_token = lineage::add(&mut routes, gateway.clone(), sentinel);
    let sessions = session::add(&mut routes, gateway.clone());
    let (resources, description) = routes.finish();
    let private = session::logged_in_or_with_cookie(resources.merge(by_token), gateway);
    failure::in_json(private.merge(sessions).merge(description))
}

/// For whoever runs a command: they can read `data_dir`, so there is no login to ask for.
pub fn on_files(config: Config, store: Store) -> Router {
    let operator = Arc::new(Principal::local(&state::operator(), anyone()));
    failure::in_json(resources(Api::Files(config.into(), store)).finish().0.layer(Extension(operator)))
}

fn resources(api: Api) -> Routes {
    let mut routes = Routes::new(api);
    let all = [
        overview::add,
        tables::add,
        queries::add,
        sql::add,
        config::add,
        incidents::add,
        contracts::add,
        approvals::add,
        audit::add,
        servers::add,
        keys::add,
    ];
    all.into_iter().for_each(|add| add(&mut routes));
    routes
}

impl Call {
    fn store(&self) -> Store {
        match &self.api {
            Api::Server(gateway) => gateway.store(),
            Api::Files(_, store) => store.clone(),
        }
    }

    fn config(&self) -> Arc<Config> {
        match &self.api {
            Api::Server(gateway) => gateway.config(),
            Api::Files(config, _) => config.clone(),
        }
    }

    fn gateway(&self) -> Answer<&Gateway> {
        match &self.api {
            Api::Server(gateway) => Ok(gateway),
            Api::Files(..) => Err(SqlState::ConnectionFailure.error("this needs a running server").into()),
        }
    }

    fn viewer(&self) -> Answer<Viewer> {
        Ok(self.gateway()?.viewer(&self.caller, Some(Protocol::Api)))
    }

    fn id(&self) -> Answer<i64> {
        self.subject.parse().map_err(|_| Failure::invalid(format!("\"{}\" is not an id", self.subject)))
    }

    /// Whose history the caller may see. `None` is everyone's.
    fn only_user(&self) -> Option<&str> {
        (!self.caller.rights().sees_everyone()).then_some(&self.caller.user)
    }
}

/// As the store will give it back.
fn now() -> DateTime<Utc> {
    Utc::now().trunc_subsecs(6)
}

fn page_size(limit: Option<u32>) -> Answer<u32> {
    within("limit", limit.unwrap_or(DEFAULT_PAGE), MAX_PAGE)
}

fn within(name: &str, value: u32, most: u32) -> Answer<u32> {
    if (1..=most).contains(&value) {
        Ok(value)
    } else {
        Err(Failure::invalid(format!("{name} must be from 1 to {most}")))
    }
}
