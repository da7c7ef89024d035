//! A routing group: the engines, guards and limits that some queries share.

mod queue;
mod rule;

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use crate::{Engine, Guarded, Guards, Ineligible, NamedEngine, Objective};
pub use queue::{Queue, QueueLimits, Slot};
pub use rule::{Action, Feature, Rule};

pub struct Group {
    pub name: String,
    pub engines: Vec<NamedEngine>,
    /// Runs the top of a query whose lower parts another engine runs.
    pub finisher: Arc<dyn Engine>,
    pub dialect: Option<Dialect>,
    pub objective: Objective,
    /// Whether predictions are corrected by observed runs.
    pub learning: bool,
    pub guards: Guards,
    /// In the order of the config.
    pub rules: Vec<Rule>,
    /// It outlasts a change of the config.
    pub queue: Arc<Queue>,
    pub statement_timeout: Option<Duration>,
    pub result_cache: bool,
    /// Where its statements run, which is what gives them their priority.
    pub cpu: Handle,
}

/// The engine that gets a group's statements as they are written.
pub struct Dialect {
    pub engine: NamedEngine,
    /// Within strings.
    pub has_backslash_escapes: bool,
}

impl Group {
    /// Whether the rules let `engine` run `query`.
    pub fn permits(&self, query: &Guarded, engine: &str) -> Result<(), Ineligible> {
        match self.rules_for(query).iter().find(|rule| rule.action.bars(engine)) {
            Some(rule) => Err(Ineligible(format!("rule {} {}", rule.number, rule.action))),
            None => Ok(()),
        }
    }

    pub fn explain_rules(&self, query: &Guarded) -> Vec<String> {
        self.rules_for(query).iter().map(|rule| format!("rule {}: {}", rule.number, rule.action)).collect()
    }

    /// Those that match, up to the first that pins. A pin to an engine that the group lacks is passed over.
    fn rules_for(&self, query: &Guarded) -> Vec<&Rule> {
        let mut rules = Vec::new();
        for rule in self.rules.iter().filter(|rule| rule.matches(query)) {
            match &rule.action {
                Action::Exclude(_) => rules.push(rule),
                Action::Pin(name) if self.engines.iter().any(|engine| engine.name == *name) => {
                    rules.push(rule);
                    break;
                }
                Action::Pin(_) => {}
            }
        }
        rules
    }
}
