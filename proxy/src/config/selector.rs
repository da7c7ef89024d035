//! `[[selectors]]`: which group a statement runs in.
//!
//! A client chooses its protocol, and can change its `application_name` and tag at will. So the group is found in
//! steps, from the user alone to all that the client says, and no step may weaken the guards of the one before.

use icepilot_access::{Pattern, Principal};
use icepilot_protocols::Protocol;
use toml::Spanned;

use super::resolve::Names;
use super::source::Problem;
use super::{Config, DEFAULT_GROUP, file};

#[derive(Clone, Debug)]
pub struct Selector {
    user: Option<Pattern>,
    protocol: Option<Protocol>,
    application_name: Option<Pattern>,
    tag: Option<Pattern>,
    group: String,
}

/// What is known of a session. What is `None` meets no condition.
#[derive(Clone, Copy, Default)]
pub struct Origin<'a> {
    pub user: &'a str,
    pub protocol: Option<Protocol>,
    pub application_name: Option<&'a str>,
    pub tag: Option<&'a str>,
}

impl Config {
    /// The user's own group.
    pub fn membership<'a>(&'a self, principal: &'a Principal) -> &'a str {
        self.select(&principal.standing.group, Origin { user: &principal.user, ..Origin::default() })
    }

    /// `own` is the user's own group.
    pub fn group_for<'a>(&'a self, own: &'a str, origin: Origin) -> &'a str {
        let connected = self.select(own, Origin { application_name: None, tag: None, ..origin });
        self.select(connected, origin)
    }

    /// A selector by user alone is how an admin guards someone. If it were passed over, they would lose those guards.
    pub(super) fn check_selectors(&self, places: &[Spanned<file::Selector>]) -> Result<(), Problem> {
        let mut members = Vec::from_iter(self.users.iter().map(|(name, user)| (name, &*user.standing.group)));
        if self.users.is_empty() || self.oidc.is_some() {
            // A pattern matches itself, and so stands for those whom the file doesn't name.
            let patterns = self.selectors.iter().filter_map(|selector| Some(&selector.user.as_ref()?.0));
            members.extend(patterns.filter(|it| !self.users.contains_key(*it)).map(|it| (it, DEFAULT_GROUP)));
        }
        for (user, own) in members {
            let origin = Origin { user, ..Origin::default() };
            let Some((first, place)) = self.selectors.iter().zip(places).find(|(it, _)| it.matches(origin)) else {
                continue;
            };
            if !self.groups[self.select(own, origin)].guards.is_as_strict_as(&self.groups[&first.group].guards) {
                let group = &first.group;
                let cause = format!(
                    "the selector would not give \"{user}\" the guards of group \"{group}\", \
                     which lacks some of their own group \"{own}\"; give it those too"
                );
                return Err(Problem::at(place, cause));
            }
        }
        Ok(())
    }

    fn select<'a>(&'a self, floor: &'a str, origin: Origin) -> &'a str {
        let guards = |name: &str| self.groups.get(name).map(|group| &group.guards);
        let is_safe =
            |name: &str| guards(name).zip(guards(floor)).is_some_and(|(own, floor)| own.is_as_strict_as(floor));
        let chosen = self.selectors.iter().find(|selector| selector.matches(origin) && is_safe(&selector.group));
        chosen.map_or(floor, |selector| selector.group.as_str())
    }
}

impl Selector {
    pub(super) fn resolve(place: &Spanned<file::Selector>, groups: &Names) -> Result<Self, Problem> {
        let file::Selector { user, protocol, application_name, tag, group } = place.get_ref();
        if [user, application_name, tag].iter().all(|text| text.is_none()) && protocol.is_none() {
            return Err(Problem::at(place, "a selector needs a `user`, `protocol`, `application_name` or `tag`"));
        }
        let protocol = protocol.as_ref().map(|protocol| match protocol {
            file::Protocol::Postgres => Protocol::Postgres,
            file::Protocol::Mysql => Protocol::Mysql,
            file::Protocol::Flight => Protocol::Flight,
            file::Protocol::Mcp => Protocol::Mcp,
            file::Protocol::Api => Protocol::Api,
        });
        let [user, application_name, tag] = [user, application_name, tag].map(|text| text.clone().map(Pattern));
        Ok(Self { user, protocol, application_name, tag, group: groups.find(group.get_ref(), group)? })
    }

    /// Whether it gives the user that group by what a session says of itself.
    pub fn is_for_sessions_of(&self, user: &str, group: &str) -> bool {
        (self.application_name.is_some() || self.tag.is_some())
            && self.group == group
            && self.user.as_ref().is_none_or(|pattern| pattern.matches(user))
    }

    fn matches(&self, origin: Origin) -> bool {
        let meets = |pattern: &Option<Pattern>, text: Option<&str>| {
            pattern.as_ref().is_none_or(|pattern| text.is_some_and(|text| pattern.matches(text)))
        };
        meets(&self.user, Some(origin.user))
            && self.protocol.is_none_or(|protocol| origin.protocol == Some(protocol))
            && meets(&self.application_name, origin.application_name)
            && meets(&self.tag, origin.tag)
    }
}
