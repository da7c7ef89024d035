//! The `FROM` clause: tables, subqueries, functions and joins. A name here is never a file.

use std::rc::Rc;

use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, lit};
use icepilot_types::{QueryError, SqlState, Type};
use sqlparser::ast;

use super::names::first_part;
use super::scope::{Clause, Relation, Scope, ScopeColumn};
use super::set_returning::TableFunction;
use super::typed::{Typed, balanced};
use super::{Binder, Result, decorrelate, fence, plan};
use crate::Function;
use crate::error::{ForClient, near, unsupported};
use crate::parse::{folded, name_parts};

pub(super) type Input = (LogicalPlan, Scope);

impl<'a> Binder<'a> {
    pub(super) fn from(&mut self, from: &'a [ast::TableWithJoins]) -> Result<Input> {
        let mut input: Option<Input> = None;
        for item in from {
            let next = self.joined(item, input.as_ref().map(|(_, scope)| scope).as_slice())?;
            input = Some(match input {
                None => next,
                Some(left) => self.join(left, next, JoinType::Inner, &ast::JoinConstraint::None)?,
            });
        }
        Ok(input.unwrap_or_else(|| (plan::one_row(), Scope::default())))
    }

    fn joined(&mut self, item: &'a ast::TableWithJoins, before: &[&Scope]) -> Result<Input> {
        use ast::JoinOperator as Join;
        let mut left = self.factor(&item.relation, before)?;
        for join in &item.joins {
            let (kind, constraint) = match &join.join_operator {
                Join::CrossJoin(on) => (JoinType::Inner, on),
                Join::Join(on) | Join::Inner(on) => (JoinType::Inner, on),
                Join::Left(on) | Join::LeftOuter(on) => (JoinType::Left, on),
                Join::Right(on) | Join::RightOuter(on) => (JoinType::Right, on),
                Join::FullOuter(on) => (JoinType::Full, on),
                _ => return Err(unsupported("this kind of join")),
            };
            let is_either = self.mysql.is_some() && kind == JoinType::Inner;
            if !is_either
                && matches!(constraint, ast::JoinConstraint::None) != matches!(join.join_operator, Join::CrossJoin(_))
            {
                return Err(SqlState::SyntaxError.error("syntax error: every join but CROSS JOIN needs ON or USING"));
            }
            let right = self.factor(&join.relation, &[before, &[&left.1]].concat())?;
            left = self.join(left, right, kind, constraint)?;
        }
        Ok(left)
    }

    /// `LATERAL` subqueries and functions see the items `before` them.
    pub(super) fn factor(&mut self, factor: &'a ast::TableFactor, before: &[&Scope]) -> Result<Input> {
        use ast::TableFactor as Factor;
        let ((plan, mut scope), alias) = match factor {
            _ if let Some(call) = TableFunction::of(factor)? => {
                (self.seeing(before, |binder| binder.table_function(&call))?, call.alias)
            }
            Factor::Table { name, alias, version, args: None, sample, with_hints, partitions, .. }
                if with_hints.is_empty() && partitions.is_empty() =>
            {
                let (plan, scope) = self.named(name, version.as_ref())?;
                ((self.sampled(plan, sample.as_ref())?, scope), alias)
            }
            Factor::Derived { lateral: true, subquery, alias, sample: None } => {
                (input(&[], self.seeing(before, |binder| binder.query(subquery))?), alias)
            }
            Factor::Derived { subquery, alias, sample: None, .. } => (input(&[], self.query(subquery)?), alias),
            Factor::NestedJoin { table_with_joins, alias } => (self.joined(table_with_joins, before)?, alias),
            other => return Err(unsupported(format_args!("\"{other}\" in FROM"))),
        };
        if let Some(alias) = alias {
            let qualifier: Rc<[String]> = [folded(&alias.name)].into();
            scope.columns.retain(|column| !column.is_merged);
            scope.columns.iter_mut().for_each(|column| column.qualifier = qualifier.clone());
            let shown = scope.columns.iter_mut().filter(|column| !column.hidden).map(|column| &mut column.name);
            rename(shown.collect::<Vec<_>>().into_iter(), alias)?;
        }
        Ok((plan, scope))
    }

    /// Both methods take each row by itself with the given chance.
    fn sampled(&mut self, plan: LogicalPlan, sample: Option<&'a ast::TableSampleKind>) -> Result<LogicalPlan> {
        use ast::TableSampleKind::{AfterTableAlias, BeforeTableAlias};
        let Some(AfterTableAlias(sample) | BeforeTableAlias(sample)) = sample else { return Ok(plan) };
        let ast::TableSample {
            name: Some(ast::TableSampleMethod::Bernoulli | ast::TableSampleMethod::System),
            quantity: Some(ast::TableSampleQuantity { value, unit: None, .. }),
            seed: None,
            bucket: None,
            offset: None,
            ..
        } = sample.as_ref()
        else {
            return Err(unsupported(sample));
        };
        let percent = self.expr(value, &mut Clause::plain(&Scope::default(), "TABLESAMPLE"))?;
        let percent = self.cast(percent, &Type::Float8)?;
        let draw = [self.function("random", Vec::new())?, Typed::new(lit(100.0), Type::Float8)];
        let is_taken = self.compare(Typed::call(Function::Multiply, draw, Type::Float8), Operator::Lt, percent)?;
        super::plan::filter(plan, is_taken)
    }

    fn seeing<T>(&mut self, before: &[&Scope], bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.outer_scopes.push(Scope { columns: before.iter().flat_map(|scope| scope.columns.clone()).collect() });
        let bound = bind(self);
        self.outer_scopes.pop();
        bound
    }

    fn named(&mut self, written: &ast::ObjectName, version: Option<&'a ast::TableVersion>) -> Result<Input> {
        let parts = &name_parts(written)[..];
        if let ([name], None) = (parts, version)
            && let Some(relation) = self.with_query(name)
        {
            return Ok(input(parts, relation?));
        }
        // A place in a view's text is none in the statement.
        self.table(parts, version).map_err(|error| near(QueryError { location: None, ..error }, first_part(written)))
    }

    pub(super) fn join(
        &mut self,
        left: Input,
        right: Input,
        kind: JoinType,
        constraint: &'a ast::JoinConstraint,
    ) -> Result<Input> {
        let ((left_plan, left), (right_plan, right)) = (left, right);
        let shared: Vec<String> = match constraint {
            ast::JoinConstraint::Using(names) => {
                names.iter().map(|name| self.spelled(&left, &[], &name_parts(name).join(".")).into()).collect()
            }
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
            conditions.push(self.condition(condition, &mut Clause::plain(&scope, "JOIN conditions"))?);
        }
        let mut plan = match kind {
            _ if !decorrelate::depends_on(&right_plan, &left_plan) => {
                join_plans(left_plan, right_plan, kind, conditions)?
            }
            JoinType::Inner | JoinType::Left => {
                decorrelate::lateral(self.generate_name(), [left_plan, right_plan], kind, conditions)?
            }
            _ => return Err(SqlState::InvalidColumnReference.error("a LATERAL reference needs an INNER or LEFT join")),
        };

        // The columns of USING come first and once. Those that aren't simply one side's get a field.
        let mut computed = Vec::new();
        scope.columns.iter_mut().for_each(|column| column.is_merged |= shared.contains(&column.name));
        for (position, (name, mut value)) in shared.into_iter().zip(merged).enumerate() {
            if value.expr.try_as_col().is_none() {
                value = Typed::column(&self.compute(&mut computed, value.expr), value.ty);
            }
            scope.columns.insert(
                position,
                ScopeColumn { qualifier: [].into(), name, value: Ok(value), is_merged: false, hidden: false },
            );
        }
        if !computed.is_empty() {
            let fields = [plan::fields(&plan), computed].concat();
            plan = plan::project(plan, fields)?;
        }
        Ok((plan, scope))
    }
}

pub(super) fn join_plans(left: LogicalPlan, right: LogicalPlan, kind: JoinType, on: Vec<Expr>) -> Result<LogicalPlan> {
    let builder = LogicalPlanBuilder::from(left);
    let joined = match balanced(on, Expr::and) {
        None if kind == JoinType::Inner => builder.cross_join(right),
        condition => builder.join_on(right, kind, [condition.map_or(lit(true), fence::lift)]),
    };
    joined.and_then(LogicalPlanBuilder::build).for_client()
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

pub(super) fn beside(mut left: Scope, right: Scope) -> Result<Scope> {
    for table in right.columns.chunk_by(|a, b| a.qualifier == b.qualifier).map(|columns| &columns[0].qualifier) {
        if let Some(name) = table.last().filter(|_| left.columns.iter().any(|column| column.qualifier == *table)) {
            return Err(SqlState::DuplicateAlias.error(format!("table name \"{name}\" specified more than once")));
        }
    }
    left.columns.extend(right.columns);
    Ok(left)
}
