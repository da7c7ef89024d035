//! `[[policies]]`, and which of their settings a table gets.

use std::collections::BTreeMap;
use std::time::Duration;

use icepilot_access::Pattern;
use icepilot_lake::TableName;
use icepilot_maintenance::{Autonomy, Policy, Window};
use icepilot_sql::{Placeholders, Statement};
use toml::Spanned;

use super::resolve::{Names, positive, table_pattern, webhook};
use super::source::Problem;
use super::{Config, Secret, file};

/// In a verifier, it stands for the table's name.
const TABLE: &str = "{table}";

/// One `[[policies]]` entry. What it leaves out comes from less specific ones.
#[derive(Clone, Debug, Default)]
pub struct PolicyRule {
    /// A full table name, in which `*` stands for any text.
    pub tables: String,
    pub layout: Option<Autonomy>,
    pub retention: Option<Autonomy>,
    pub quality: Option<Autonomy>,
    pub schema: Option<Autonomy>,
    pub ingest: Option<Autonomy>,
    pub check_every: Option<Duration>,
    pub target_file_bytes: Option<u64>,
    pub keep_snapshots: Option<Duration>,
    pub orphan_age: Option<Duration>,
    pub orphan_every: Option<Duration>,
    pub window: Option<Window>,
    pub daily_rewrite_bytes: Option<u64>,
    pub replaces_sort_order: Option<bool>,
    pub erases_deletes: Option<bool>,
    pub freshness: Option<Duration>,
    pub max_blast_radius: Option<usize>,
    pub verify_within: Option<Duration>,
    pub rerun: Option<Secret>,
    pub keep_branches: Option<Duration>,
    pub merge_needs_approval: Option<bool>,
    pub verifiers: BTreeMap<String, String>,
}

pub(super) fn resolve(policy: file::Policy, catalogs: &Names) -> Result<PolicyRule, Problem> {
    if let Some(age) = policy.orphan_age.as_ref().filter(|age| age.get_ref().0 < Policy::MIN_ORPHAN_AGE) {
        return Err(Problem::at(
            age,
            "`orphan_age` must be at least \"1d\", as a newer file may be about to be committed",
        ));
    }
    Ok(PolicyRule {
        tables: table_pattern(&policy.tables, catalogs)?.0,
        layout: policy.autonomy.layout,
        retention: policy.autonomy.retention,
        quality: policy.autonomy.quality,
        schema: policy.autonomy.schema,
        ingest: policy.autonomy.ingest,
        check_every: positive("check_every", policy.check_every)?,
        target_file_bytes: policy.target_file_size.map(|size| size.0.as_u64()),
        keep_snapshots: policy.keep_snapshots.map(|age| age.0),
        orphan_age: positive("orphan_age", policy.orphan_age)?,
        orphan_every: positive("orphan_every", policy.orphan_every)?,
        window: policy.window.map(|hours| hours.0),
        daily_rewrite_bytes: policy.daily_rewrite.map(|size| size.0.as_u64()),
        replaces_sort_order: policy.replace_sort_order,
        erases_deletes: policy.erase_deletes,
        freshness: positive("freshness", policy.freshness)?,
        max_blast_radius: policy.max_blast_radius,
        verify_within: positive("verify_within", policy.verify_within)?,
        rerun: policy.rerun.map(|url| webhook("rerun", url)).transpose()?,
        keep_branches: positive("keep_branches", policy.keep_branches)?,
        merge_needs_approval: policy.merge_approval,
        verifiers: policy.verifiers.into_iter().map(verifier).collect::<Result<_, _>>()?,
    })
}

fn verifier((name, sql): (String, Spanned<String>)) -> Result<(String, String), Problem> {
    let problem = match icepilot_sql::parse(&sql.get_ref().replace(TABLE, "c.n.t"), Placeholders::Numbered).as_deref() {
        Ok([(_, Statement::Query(_))]) => return Ok((name, sql.into_inner())),
        Ok(_) => "it must be one query".into(),
        Err(error) => error.message.clone(),
    };
    Err(Problem::at(&sql, format!("verifier \"{name}\" can't be run: {problem}")))
}

impl Config {
    pub fn policy(&self, table: &TableName) -> Policy {
        // Pointing icepilot at someone's lake changes nothing in it until they say so.
        let is_embedded = self.catalogs.get(&table.catalog).is_some_and(|catalog| catalog.embedded);
        let layout = if is_embedded { Autonomy::ActAndReport } else { Autonomy::Suggest };
        let freshness = self.ingest.contracts.iter().find(|it| it.table == *table).and_then(|it| it.freshness);
        let set = self.set_policies.read();
        let rules = matching(table, self.policies.iter().chain(&*set)).into_iter();
        rules.fold(Policy { layout, freshness, ..Policy::DEFAULT }, |policy, rule| Policy {
            layout: rule.layout.unwrap_or(policy.layout),
            retention: rule.retention.unwrap_or(policy.retention),
            quality: rule.quality.unwrap_or(policy.quality),
            schema: rule.schema.unwrap_or(policy.schema),
            ingest: rule.ingest.unwrap_or(policy.ingest),
            check_every: rule.check_every.unwrap_or(policy.check_every),
            target_file_bytes: rule.target_file_bytes.or(policy.target_file_bytes),
            keep_snapshots: rule.keep_snapshots.or(policy.keep_snapshots),
            orphan_age: rule.orphan_age.unwrap_or(policy.orphan_age),
            orphan_every: rule.orphan_every.unwrap_or(policy.orphan_every),
            window: rule.window.or(policy.window),
            daily_rewrite_bytes: rule.daily_rewrite_bytes.or(policy.daily_rewrite_bytes),
            replaces_sort_order: rule.replaces_sort_order.unwrap_or(policy.replaces_sort_order),
            erases_deletes: rule.erases_deletes.unwrap_or(policy.erases_deletes),
            freshness: rule.freshness.or(policy.freshness),
            max_blast_radius: rule.max_blast_radius.unwrap_or(policy.max_blast_radius),
            verify_within: rule.verify_within.unwrap_or(policy.verify_within),
            keep_branches: rule.keep_branches.unwrap_or(policy.keep_branches),
            merge_needs_approval: rule.merge_needs_approval.unwrap_or(policy.merge_needs_approval),
        })
    }

    /// Each one's SQL by its name. Those of all matching policies count.
    pub fn verifiers(&self, table: &TableName) -> BTreeMap<String, String> {
        let quoted = table.parts().map(|part| format!("\"{}\"", part.replace('"', "\"\""))).join(".");
        let all = matching(table, self.policies.iter()).into_iter().flat_map(|rule| &rule.verifiers);
        all.map(|(name, sql)| (name.clone(), sql.replace(TABLE, &quoted))).collect()
    }

    pub fn rerun_webhook(&self, table: &TableName) -> Option<&Secret> {
        matching(table, self.policies.iter()).into_iter().rev().find_map(|rule| rule.rerun.as_ref())
    }

    /// `settings` are the keys of a `[[policies]]` entry, in TOML.
    pub fn read_policy(&self, tables: &str, settings: &str) -> Result<PolicyRule, String> {
        let text = format!("tables = {}\n{settings}", toml::Value::from(tables));
        let policy: file::Policy = toml::from_str(&text).map_err(|error| error.message().trim().replace('\n', "; "))?;
        // The one calls an address with the server's rights, and the other reads past every mask.
        if policy.rerun.is_some() || !policy.verifiers.is_empty() {
            return Err("`rerun` and `verifiers` can be set only in the config file".into());
        }
        resolve(policy, &Names::of("catalog", &self.catalogs)).map_err(|problem| problem.cause)
    }

    /// From here on they count after the file's. One that no longer fits the config is left out.
    pub fn adopt_policies(&self, stored: Vec<(String, String)>) {
        let read = |(tables, settings): (String, String)| {
            let warn = |cause: &String| tracing::warn!("ignoring the policy that was set for \"{tables}\": {cause}");
            self.read_policy(&tables, &settings).inspect_err(warn).ok()
        };
        *self.set_policies.write() = stored.into_iter().filter_map(read).collect();
    }
}

/// The one that counts most is last.
fn matching<'r>(table: &TableName, rules: impl Iterator<Item = &'r PolicyRule>) -> Vec<&'r PolicyRule> {
    let name = table.to_string();
    let mut matching: Vec<_> = rules.filter(|rule| Pattern(rule.tables.clone()).matches(&name)).collect();
    // The sort is stable, so of two equally specific rules the later one wins.
    matching.sort_by_key(|rule| rule.specificity());
    matching
}

impl PolicyRule {
    fn specificity(&self) -> (bool, usize) {
        (!self.tables.contains('*'), self.tables.chars().filter(|c| !matches!(c, '*' | '.')).count())
    }
}
