//! From the session as it is now to the [`Request`] of one statement.

use std::sync::Arc;

use arrow::array::ArrayRef;
use icepilot_router::Trace;

use super::Session;
use crate::config::Origin;
use crate::gateway::Identity;
use crate::gateway::docket::Docket;
use crate::gateway::request::Request;

impl Session {
    /// In the group that the settings select now. Nothing is remembered, so no rollback or `RESET` can leave it wrong.
    pub(super) fn identity(&self) -> Arc<Identity> {
        let (login, settings) = (&self.login, self.transactions.settings());
        let origin = Origin {
            user: login.user(),
            protocol: Some(login.client.protocol),
            application_name: settings.label("application_name"),
            tag: settings.label("icepilot.tag"),
        };
        match self.shared.groups.get(self.shared.config.group_for(&login.group.name, origin)) {
            Some(group) if group.name != login.group.name => {
                Arc::new(Identity { group: group.clone(), ..Identity::clone(login) })
            }
            _ => login.clone(),
        }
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
        let (identity, mut settings) = (self.identity(), self.transactions.settings().clone());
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
            has_masks: self.shared.everyone.has_masks(),
            trace: Arc::new(Trace::telling(self.notices.clone())),
            ..Docket::default()
        };
        Request { shared: self.shared.clone(), identity, settings, view, variables, docket: Arc::new(docket) }
    }
}
