//! `[users.NAME]`, `[roles.NAME]` and `[oidc]`.

use std::collections::BTreeMap;

use documented::DocumentedFields;
use icepilot_access::{
    Grant, Membership, OidcSettings, Operation, Pattern, Rights, Standing, TOKEN_USER, User, is_private_url,
};
use serde::Deserialize;
use toml::Spanned;
use url::Url;

use super::DEFAULT_GROUP;
use super::resolve::{Names, table_pattern};
use super::source::Problem;
use super::values::{Operations, Secret};

#[derive(Deserialize, DocumentedFields)]
#[serde(deny_unknown_fields, expecting = "a table of a user's settings")]
pub struct UserSection {
    /// A [verifier](access.md#passwords), or the password, best from the environment. Default: none: keys only.
    password: Option<Spanned<Secret>>,
    /// The user's own group. Default: `default`.
    group: Option<Spanned<String>>,
    /// A list of roles. Default: every right to every table.
    roles: Option<Vec<Spanned<String>>>,
    /// Whether the user is an admin. Default: `false`.
    #[serde(default)]
    admin: bool,
    /// Names with texts, for [row filters](guards.md#row-filters). Default: none.
    #[serde(default)]
    attributes: BTreeMap<String, String>,
}

#[derive(Default, Deserialize, DocumentedFields)]
#[serde(default, deny_unknown_fields, expecting = "a table with grants")]
pub struct RoleSection {
    /// A list of grants, each with `tables`, `allow` or `deny`, and perhaps `columns`. Default: none.
    grants: Vec<Spanned<GrantSection>>,
    /// Whether its users may decide approvals. Default: `false`.
    approver: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with tables, and allow or deny")]
struct GrantSection {
    tables: Spanned<String>,
    allow: Option<Operations>,
    deny: Option<Operations>,
    columns: Option<Vec<String>>,
}

#[derive(Deserialize, DocumentedFields)]
#[serde(deny_unknown_fields, expecting = "a table with an issuer and an audience")]
pub struct OidcSection {
    /// What a token's `iss` must be. Default: required.
    issuer: Spanned<String>,
    /// What its `aud` must have. Default: required.
    audience: String,
    /// The provider's keys: an https URL, or an http one on loopback. Default: from the issuer's discovery document.
    jwks_url: Option<Spanned<String>>,
    /// The claim with the user's name. Default: `sub`.
    user_claim: Option<String>,
    /// The claim that members are matched with: a text, or a list of them. Default: `groups`.
    groups_claim: Option<String>,
    /// A list of claims that become the user's attributes. Default: none.
    #[serde(default)]
    attributes: Vec<String>,
    /// Each has a pattern as `claim`, a `group`, and perhaps `roles` and `admin` as a user does. Default: required.
    members: Vec<MemberSection>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a claim and a group")]
struct MemberSection {
    claim: String,
    group: Spanned<String>,
    roles: Option<Vec<Spanned<String>>>,
    #[serde(default)]
    admin: bool,
}

#[derive(Clone, Debug)]
pub struct Role {
    pub grants: Vec<Grant>,
    pub is_approver: bool,
}

/// What users and members may refer to.
pub(super) struct Directory<'a> {
    pub groups: &'a Names<'a>,
    pub roles: &'a BTreeMap<String, Role>,
}

/// What everyone has while there are no users.
pub fn anyone() -> Standing {
    let rights = Rights::new(vec![Grant::everything()], true, true);
    Standing { group: DEFAULT_GROUP.into(), rights, attributes: BTreeMap::new() }
}

pub(super) fn role(section: RoleSection, catalogs: &Names) -> Result<Role, Problem> {
    let grant = |place: &Spanned<GrantSection>| {
        let GrantSection { tables, allow, deny, columns } = place.get_ref();
        let ((Some(Operations(operations)), None) | (None, Some(Operations(operations)))) = (allow, deny) else {
            return Err(Problem::at(place, "a grant needs either `allow` or `deny`"));
        };
        let has_columns =
            |operation: &Operation| matches!(operation, Operation::Select | Operation::Insert | Operation::Update);
        if columns.as_ref().is_some_and(|columns| columns.is_empty() || !operations.iter().all(has_columns)) {
            return Err(Problem::at(place, "`columns` must name some, and goes only with select, insert and update"));
        }
        let (operations, columns) = (operations.clone(), columns.clone());
        Ok(Grant { tables: table_pattern(tables, catalogs)?, operations, denies: deny.is_some(), columns })
    };
    Ok(Role { grants: section.grants.iter().map(grant).collect::<Result<_, _>>()?, is_approver: section.approver })
}

impl Directory<'_> {
    pub fn user(&self, name: &Spanned<String>, section: UserSection) -> Result<User, Problem> {
        if name.get_ref() == TOKEN_USER || name.get_ref().starts_with("ipk_") {
            return Err(Problem::at(name, "a user can't be named \"token\" or \"ipk_…\": tokens and keys log in so"));
        }
        let parse = |password: Spanned<Secret>| {
            password.get_ref().expose().parse().map_err(|cause| Problem::at(&password, cause))
        };
        let standing = self.standing(section.group.as_ref(), section.roles.as_deref(), section.admin)?;
        let standing = Standing { attributes: section.attributes, ..standing };
        Ok(User { password: section.password.map(parse).transpose()?, standing })
    }

    pub fn oidc(&self, section: OidcSection) -> Result<OidcSettings, Problem> {
        let OidcSection { issuer, audience, jwks_url, user_claim, groups_claim, attributes, members } = section;
        let source = jwks_url.as_ref().unwrap_or(&issuer);
        let url = Url::parse(source.get_ref()).ok().filter(is_private_url);
        let url =
            url.ok_or_else(|| Problem::at(source, "keys must come from an https URL, or an http one on loopback"))?;
        if members.is_empty() {
            return Err(Problem::at(&issuer, "no token could log in without [[oidc.members]]"));
        }
        let member = |MemberSection { claim, group, roles, admin }| {
            Ok(Membership { claim: Pattern(claim), standing: self.standing(Some(&group), roles.as_deref(), admin)? })
        };
        Ok(OidcSettings {
            members: members.into_iter().map(member).collect::<Result<_, Problem>>()?,
            issuer: issuer.into_inner(),
            audience,
            jwks_url: jwks_url.map(|_| url),
            user_claim: user_claim.unwrap_or_else(|| "sub".into()),
            groups_claim: groups_claim.unwrap_or_else(|| "groups".into()),
            attributes,
        })
    }

    fn standing(
        &self,
        group: Option<&Spanned<String>>,
        roles: Option<&[Spanned<String>]>,
        is_admin: bool,
    ) -> Result<Standing, Problem> {
        let (mut grants, mut is_approver) = (Vec::from_iter(roles.is_none().then(Grant::everything)), false);
        for name in roles.unwrap_or_default() {
            let role = &self.roles[&Names::of("role", self.roles).find(name.get_ref(), name)?];
            grants.extend(role.grants.iter().cloned());
            is_approver |= role.is_approver;
        }
        let group = group.map(|name| self.groups.find(name.get_ref(), name)).transpose()?;
        let rights = Rights::new(grants, is_admin, is_approver);
        Ok(Standing { group: group.unwrap_or_else(|| DEFAULT_GROUP.into()), rights, attributes: BTreeMap::new() })
    }
}
