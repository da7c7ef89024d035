//! From the session as it is now to the [`Request`] of one statement.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::ArrayRef;
use icepilot_protocols::Client;
use icepilot_router::Trace;

use super::Session;
use crate::config::Origin;
use crate::gateway::docket::Docket;
use crate::gateway::request::Request;
use crate::gateway::{Identity, Shared};

impl Session {
    /// Under the config that is in force now.
    pub(super) fn login(&self) -> (Arc<Shared>, Arc<Identity>) {
        let mut login = self.login.lock();
        if let Some(shared) = login.0.upgrade().filter(|it| !it.is_replaced.load(Ordering::Acquire)) {
            return (shared, login.1.clone());
        }
        let (shared, earlier) = (self.gateway.shared(), Identity::clone(&login.1));
        let (principal, group) = shared.place(earlier.principal());
        let identity = Identity { client: Client { principal, ..earlier.client }, group, ..earlier };
        *login = (Arc::downgrade(&shared), Arc::new(identity));
        (shared, login.1.clone())
    }

    /// In the group that the settings select now. Nothing is remembered, so no rollback or `RESET` can leave it wrong.
    pub(super) fn identity(&self) -> (Arc<Shared>, Arc<Identity>) {
        let ((shared, login), settings) = (self.login(), self.transactions.settings());
        let origin = Origin {
            user: login.user(),
            protocol: Some(login.client.protocol),
            application_name: settings.label("application_name"),
            tag: settings.label("icepilot.tag"),
        };
        let identity = match shared.groups.get(shared.config.group_for(&login.group.name, origin)) {
            Some(group) if group.name != login.group.name => {
                Arc::new(Identity { group: group.clone(), ..Identity::clone(&login) })
            }
            _ => login.clone(),
        };
        (shared, identity)
    }

    /// For what looks at the session, and is no statement.
    pub(in crate::gateway) fn request(&self) -> Request {
        self.request_for(Arc::default(), &[])
    }

    /// For a statement that is to run now.
    pub(super) fn begin(&mut self, text: &Arc<str>, parameters: &[ArrayRef]) -> Request {
        let request = self.request_for(text.clone(), parameters);
        self.trace = request.docket.trace.clone();
        request
    }

    pub(super) fn request_for(&self, text: Arc<str>, parameters: &[ArrayRef]) -> Request {
        let ((shared, identity), mut settings) = (self.identity(), self.transactions.settings().clone());
        if let Some(limit) = identity.group.statement_timeout
            && settings.statement_timeout.is_none_or(|own| own > limit)
        {
            Arc::make_mut(&mut settings).statement_timeout = Some(limit);
        }
        let (view, variables) = (self.transactions.view().on(settings.branch.clone()), self.variables.clone());
        let docket = Docket {
            text,
            parameters: parameters.to_vec(),
            mysql: variables.as_ref().map(|variables| variables.mode),
            has_masks: shared.everyone.has_masks(),
            trace: Arc::new(Trace::telling(self.notices.clone())),
            ..Docket::default()
        };
        Request { shared, identity, settings, view, variables, docket: Arc::new(docket) }
    }
}
