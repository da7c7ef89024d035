//! Which stored columns a value is computed from. In a bound plan, a field's name means one thing everywhere.

use std::collections::{BTreeSet, HashMap, HashSet};

use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use icepilot_sql::{Mask, Source};

use super::{GuardSet, Guarded, MaskTarget, Mode, Warden};

pub(super) struct Lineage {
    inputs: HashMap<String, Vec<Column>>,
    constants: HashMap<String, Vec<String>>,
    /// The fields that are more than another column under a new name or type.
    computed: HashSet<String>,
    aliases: HashSet<String>,
}

impl Lineage {
    pub fn of(plan: &LogicalPlan, sources: &HashMap<String, Source>) -> Self {
        let mut inputs: HashMap<String, Vec<Column>> = HashMap::new();
        let mut constants: HashMap<String, Vec<String>> = HashMap::new();
        let mut computed = HashSet::new();
        let mut add = |field: &String, from: &Expr| {
            computed.extend((!is_plain(from)).then(|| field.clone()));
            inputs.entry(field.clone()).or_default().extend(columns_of(from));
            constants.entry(field.clone()).or_default().extend(constants_of(from));
        };
        // Neither visitor fails.
        let _ = plan.apply_with_subqueries(|node| {
            let fields = || node.schema().fields().iter().map(|field| field.name());
            match node {
                LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => {
                    let pairs = node.inputs().into_iter().flat_map(|input| fields().zip(input.schema().columns()));
                    pairs.for_each(|(field, column)| add(field, &Expr::Column(column)));
                }
                LogicalPlan::Values(values) => {
                    let pairs = values.values.iter().flat_map(|row| fields().zip(row));
                    pairs.for_each(|(field, value)| add(field, value));
                }
                _ => {}
            }
            node.apply_expressions(|expr| {
                if let Expr::Alias(alias) = expr {
                    add(&alias.name, &alias.expr);
                }
                Ok(TreeNodeRecursion::Continue)
            })
        });
        Self { inputs, constants, computed, aliases: sources.keys().cloned().collect() }
    }

    /// Each is a scan's alias, and the name of one of its columns.
    pub fn behind(&self, expr: &Expr) -> BTreeSet<(&str, &str)> {
        self.reached(expr, |_| true)
    }

    /// Those of them whose values arrive as they are.
    pub fn copied(&self, expr: &Expr) -> BTreeSet<(&str, &str)> {
        self.reached(expr, |field| !self.computed.contains(field))
    }

    fn reached(&self, expr: &Expr, follows: impl Fn(&String) -> bool) -> BTreeSet<(&str, &str)> {
        let (own, inputs) = (columns_of(expr), |field: &String| self.inputs.get(field).filter(|_| follows(field)));
        let mut pending: Vec<_> = own.iter().flat_map(|column| inputs(&column.name)).flatten().collect();
        let (mut seen, mut stored) = (HashSet::new(), BTreeSet::new());
        while let Some(column) = pending.pop() {
            match column.relation.as_ref().map(|relation| relation.table()).filter(|it| self.aliases.contains(*it)) {
                Some(alias) => drop(stored.insert((alias, column.name.as_str()))),
                None if seen.insert(&column.name) => pending.extend(inputs(&column.name).into_iter().flatten()),
                None => {}
            }
        }
        stored
    }

    /// As text, those within it and within all that it is computed from.
    pub fn constants_behind(&self, expr: &Expr) -> Vec<String> {
        let (own, mut seen) = (columns_of(expr), HashSet::new());
        let mut pending: Vec<_> = own.iter().collect();
        while let Some(column) = pending.pop() {
            if column.relation.as_ref().is_none_or(|it| !self.aliases.contains(it.table())) && seen.insert(&column.name)
            {
                pending.extend(self.inputs.get(&column.name).into_iter().flatten());
            }
        }
        seen.into_iter()
            .flat_map(|field| self.constants.get(field))
            .flatten()
            .cloned()
            .chain(constants_of(expr))
            .collect()
    }
}

pub(super) fn constants_of(expr: &Expr) -> Vec<String> {
    let mut constants = Vec::new();
    let _ = expr.apply(|expr| {
        constants.extend(expr.as_literal().map(ToString::to_string));
        Ok(TreeNodeRecursion::Continue)
    });
    constants
}

fn is_plain(expr: &Expr) -> bool {
    match expr {
        Expr::Cast(cast) => is_plain(&cast.expr),
        other => matches!(other, Expr::Column(_)),
    }
}

fn columns_of(expr: &Expr) -> Vec<Column> {
    let mut columns = Vec::new();
    let _ = expr.apply(|expr| {
        match expr {
            Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => columns.push(column.clone()),
            Expr::ScalarSubquery(subquery) => columns.extend(subquery.subquery.schema().columns()),
            Expr::InSubquery(within) => columns.extend(within.subquery.subquery.schema().columns()),
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    });
    columns
}

impl Warden<'_> {
    /// The tags for each column of a table that is made from `query`, so that whoever finds a column masked finds its
    /// copy masked too. `everyone` has the guards of all groups.
    ///
    /// A tag is left out if the copy holds values that are masked enough for everyone already. So is one that this
    /// user's group hashes: they could put guesses into the copy and read their hashes.
    pub fn tags_of_copy(self, query: &Guarded, everyone: &GuardSet) -> Vec<BTreeSet<String>> {
        let lineage = Lineage::of(&query.plan, &query.sources);
        let is_needless = |tag: &String| {
            let of_tag = |(target, mask): (&MaskTarget, Mask)| {
                (target.label().to_lowercase() == tag.to_lowercase()).then_some(mask)
            };
            let mut own = self.guards.set.masks(Mode::Enforce).filter_map(of_tag);
            let others = || everyone.masks(Mode::Enforce).filter_map(of_tag);
            own.any(|own| own == Mask::Hash || others().all(|other| own.hides_all_that(other)))
        };
        let of_stored = |(alias, name): (&str, &str)| {
            // What a metadata table shows may be the values of any column.
            let (table, column) = match query.sources.get(alias) {
                Some(Source::Iceberg(table)) => (table, Some(table.column(name).map(|column| column.field_id))),
                Some(Source::Metadata { table, kind, .. }) if kind.reveals_values(table) => (table, None),
                Some(Source::Temporary(provider, tags)) => {
                    let position = provider.schema().index_of(name).ok();
                    return position.and_then(|at| tags.get(at)).into_iter().flatten().cloned().collect();
                }
                _ => return Vec::new(),
            };
            let outline = table.outline();
            let tagged = outline.tags.iter().map(|(_, tag)| MaskTarget::Tag(tag.clone()));
            let named = [Mode::Enforce, Mode::Warn].into_iter().flat_map(|mode| everyone.masks(mode));
            let targets = tagged.chain(named.map(|(target, _)| target.clone()));
            let own = targets.filter(|it| {
                it.fields_in(table.name(), outline).iter().any(|id| column.is_none_or(|own| own == Some(id.column)))
            });
            own.map(|target| target.label().to_owned()).collect()
        };
        let tags = |column| {
            lineage
                .behind(&Expr::Column(column))
                .into_iter()
                .flat_map(of_stored)
                .filter(|tag| !is_needless(tag))
                .collect()
        };
        query.plan.schema().columns().into_iter().map(tags).collect()
    }
}
