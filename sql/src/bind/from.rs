//! The `FROM` clause: tables, subqueries and joins. A name here is a table, never a file or a function.

use std::rc::Rc;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{Column, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, TableScan, lit};
use icepilot_lake::{IcebergProvider, LakeError, TableName};
use icepilot_types::{SqlState, Type};
use sqlparser::ast;

use super::scope::{Clause, Computed, Relation, Scope, ScopeColumn};
use super::typed::{Typed, balanced};
use super::{Binder, Result, Source, fence, plan};
use crate::error::{ForClient, unsupported};
use crate::parse::{candidates, folded, name_parts};
use crate::{Function, from_lake};

const MAX_SCANS: usize = 1000;

type Input = (LogicalPlan, Scope);

impl<'a> Binder<'a> {
    pub(super) fn from(&mut self, from: &'a [ast::TableWithJoins]) -> Result<Input> {
        let mut input = None;
        for item in from {
            let next = self.joined(item)?;
            input = Some(match input {
                None => next,
                Some(left) => self.join(left, next, JoinType::Inner, &ast::JoinConstraint::None)?,
            });
        }
        Ok(input.unwrap_or_else(|| (plan::one_row(), Scope::default())))
    }

    fn joined(&mut self, item: &'a ast::TableWithJoins) -> Result<Input> {
        use ast::JoinOperator as Join;
        let mut left = self.factor(&item.relation)?;
        for join in &item.joins {
            let (kind, constraint) = match &join.join_operator {
                Join::CrossJoin(on) => (JoinType::Inner, on),
                Join::Join(on) | Join::Inner(on) => (JoinType::Inner, on),
                Join::Left(on) | Join::LeftOuter(on) => (JoinType::Left, on),
                Join::Right(on) | Join::RightOuter(on) => (JoinType::Right, on),
                Join::FullOuter(on) => (JoinType::Full, on),
                _ => return Err(unsupported("this kind of join")),
            };
            if matches!(constraint, ast::JoinConstraint::None) != matches!(join.join_operator, Join::CrossJoin(_)) {
                return Err(SqlState::SyntaxError.error("syntax error: every join but CROSS JOIN needs ON or USING"));
            }
            let right = self.factor(&join.relation)?;
            left = self.join(left, right, kind, constraint)?;
        }
        Ok(left)
    }

    fn factor(&mut self, factor: &'a ast::TableFactor) -> Result<Input> {
        use ast::TableFactor as Factor;
        let ((plan, mut scope), alias) = match factor {
            Factor::Table { name, args: Some(_), .. } | Factor::Function { name, .. } => {
                return Err(unsupported(format_args!("table function \"{name}\"")));
            }
            Factor::Table { name, alias, version: None, sample: None, with_hints, partitions, .. }
                if with_hints.is_empty() && partitions.is_empty() =>
            {
                (self.named(&name_parts(name))?, alias)
            }
            Factor::Derived { lateral: true, .. } => return Err(unsupported("LATERAL")),
            Factor::Derived { subquery, alias, sample: None, .. } => (input(&[], self.query(subquery)?), alias),
            Factor::NestedJoin { table_with_joins, alias } => (self.joined(table_with_joins)?, alias),
            other => return Err(unsupported(format_args!("\"{other}\" in FROM"))),
        };
        if let Some(alias) = alias {
            let qualifier: Rc<[String]> = [folded(&alias.name)].into();
            scope.columns.retain(|column| !column.is_hidden);
            scope.columns.iter_mut().for_each(|column| column.qualifier = qualifier.clone());
            rename(scope.columns.iter_mut().map(|column| &mut column.name), alias)?;
        }
        Ok((plan, scope))
    }

    fn named(&mut self, parts: &[String]) -> Result<Input> {
        if let [name] = parts
            && let Some(relation) = self.with_query(name)
        {
            return Ok(input(parts, relation?));
        }
        let context = self.context;
        let mut names = candidates(parts, context.catalog, context.search_path).into_iter();
        match names.find_map(|name| context.tables.get_key_value(&name)) {
            Some((name, source)) => self.scan(name, source),
            None => {
                let error = SqlState::UndefinedTable.error(format!("relation \"{}\" does not exist", parts.join(".")));
                Err(error.with_hint("Tables are named namespace.table, and icepilot.tables lists them."))
            }
        }
    }

    fn scan(&mut self, name: &TableName, source: &Source) -> Result<Input> {
        if self.sources.len() == MAX_SCANS {
            return Err(SqlState::StatementTooComplex.error(format!("statement reads over {MAX_SCANS} tables")));
        }
        let provider: Arc<dyn TableProvider> = match source {
            Source::Iceberg(table) => {
                table.check_readable().map_err(|error| from_lake(&error))?;
                Arc::new(IcebergProvider { table: table.clone() })
            }
            Source::System(provider) => provider.clone(),
        };
        let alias = format!("t{}", self.sources.len());
        self.sources.insert(alias.clone(), source.clone());

        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for column in provider.schema().fields() {
            let field = self.generate_name();
            let ty = Type::from_arrow(column.data_type()).ok_or_else(|| unsupported(column.data_type()));
            columns.push((column.name().clone(), ty.map(|ty| Typed::column(&field, ty))));
            fields.push(Computed {
                expr: Expr::Column(Column::new(Some(TableReference::bare(&*alias)), column.name())),
                field,
            });
        }
        if let Source::Iceberg(table) = source {
            for (position, column) in table.columns().iter().enumerate() {
                if let Err(feature) = column.data_type.clone() {
                    let error = from_lake(&LakeError::Unsupported { subject: name.to_string(), feature });
                    columns.insert(
                        position,
                        (column.name.clone(), Err(error.with_hint("The other columns can be read."))),
                    );
                }
            }
        }
        self.spend(fields.len())?;
        let scan =
            TableScan::try_new(TableReference::bare(alias), provider_as_source(provider), None, Vec::new(), None);
        let qualifier = [name.catalog.clone(), name.namespace.clone(), name.table.clone()];
        Ok((plan::project(LogicalPlan::TableScan(scan.for_client()?), fields)?, Scope::of(&qualifier, columns)))
    }

    fn join(
        &mut self,
        left: Input,
        right: Input,
        kind: JoinType,
        constraint: &'a ast::JoinConstraint,
    ) -> Result<Input> {
        let ((left_plan, left), (right_plan, right)) = (left, right);
        let shared: Vec<String> = match constraint {
            ast::JoinConstraint::Using(names) => names.iter().map(|name| name_parts(name).join(".")).collect(),
            ast::JoinConstraint::Natural => {
                let is_shared = |name: &String| right.visible(&[]).any(|column| column.name == *name);
                left.visible(&[]).map(|column| column.name.clone()).filter(is_shared).collect()
            }
            ast::JoinConstraint::On(_) | ast::JoinConstraint::None => Vec::new(),
        };
        let (mut conditions, mut merged) = (Vec::new(), Vec::new());
        for name in &shared {
            let missing =
                || SqlState::UndefinedColumn.error(format!("column \"{name}\" of USING is not in both tables"));
            let pair = [left.find(&[], name)?.ok_or_else(missing)?, right.find(&[], name)?.ok_or_else(missing)?];
            conditions.push(self.compare(pair[0].clone(), Operator::Eq, pair[1].clone())?);
            let (mut pair, ty) = self.unify(pair.into(), "JOIN/USING")?;
            merged.push(match kind {
                JoinType::Full => Typed::call(Function::Coalesce, pair, ty),
                JoinType::Right => pair.remove(1),
                _ => pair.remove(0),
            });
        }
        let mut scope = beside(left, right)?;
        self.spend(scope.columns.len())?;
        if let ast::JoinConstraint::On(condition) = constraint {
            conditions.push(fence::lift(self.condition(condition, &mut Clause::plain(&scope, "JOIN conditions"))?));
        }
        let builder = LogicalPlanBuilder::from(left_plan);
        let joined = match balanced(conditions, Expr::and) {
            None if kind == JoinType::Inner => builder.cross_join(right_plan),
            condition => builder.join_on(right_plan, kind, [condition.unwrap_or(lit(true))]),
        };
        let mut plan = joined.and_then(LogicalPlanBuilder::build).for_client()?;

        // The columns of USING come first and once. Those that aren't simply one side's get a field.
        let mut computed = Vec::new();
        scope.columns.iter_mut().for_each(|column| column.is_hidden |= shared.contains(&column.name));
        for (position, (name, mut value)) in shared.into_iter().zip(merged).enumerate() {
            if value.expr.try_as_col().is_none() {
                value = Typed::column(&self.compute(&mut computed, value.expr), value.ty);
            }
            scope
                .columns
                .insert(position, ScopeColumn { qualifier: [].into(), name, value: Ok(value), is_hidden: false });
        }
        if !computed.is_empty() {
            let fields = [plan::fields(&plan), computed].concat();
            plan = plan::project(plan, fields)?;
        }
        Ok((plan, scope))
    }
}

/// Applies the column names of `alias (a, b)`.
pub(super) fn rename<'n>(names: impl ExactSizeIterator<Item = &'n mut String>, alias: &ast::TableAlias) -> Result<()> {
    if alias.columns.len() > names.len() {
        let message =
            format!("table \"{}\" has {} columns but {} names", alias.name.value, names.len(), alias.columns.len());
        return Err(SqlState::InvalidColumnReference.error(message));
    }
    names.zip(&alias.columns).for_each(|(name, column)| *name = folded(&column.name));
    Ok(())
}

fn input(qualifier: &[String], relation: Relation) -> Input {
    (
        relation.plan,
        Scope::of(qualifier, relation.columns.iter().map(|column| (column.name.clone(), Ok(column.value())))),
    )
}

fn beside(mut left: Scope, right: Scope) -> Result<Scope> {
    for table in right.columns.chunk_by(|a, b| a.qualifier == b.qualifier).map(|columns| &columns[0].qualifier) {
        if let Some(name) = table.last().filter(|_| left.columns.iter().any(|column| column.qualifier == *table)) {
            return Err(SqlState::DuplicateAlias.error(format!("table name \"{name}\" specified more than once")));
        }
    }
    left.columns.extend(right.columns);
    Ok(left)
}
