//! Conversions between types: the casts that exist, and the ones that happen unasked.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, cast};
use icepilot_types::{Numeric, QueryError, SqlState, Type, Zone, member_pairs, parse_text};

use super::calendar::since_midnight;
use super::catalog_type::{self, is_of_catalog};
use super::names::{Target, no_padding};
use super::typed::Typed;
use super::{Binder, Result};
use crate::error::{ForClient, unsupported};
use crate::function::convert;
use crate::{Function, TimeFunction};

pub(super) type Mismatch<'m> = &'m dyn Fn(&Type, &Type) -> QueryError;

impl Binder<'_> {
    /// `CAST(value AS target)`
    pub(super) fn cast_to_target(&mut self, value: Typed, target: Target) -> Result<Typed> {
        match target {
            Target::Exactly(ty) => self.cast(value, &ty),
            Target::Varchar { max_characters } => {
                let arguments = [self.cast(value, &Type::Text)?, Typed::integer(1), Typed::integer(max_characters)];
                Ok(Typed::call(Function::Substring, arguments, Type::Text))
            }
            Target::Char(length) => {
                let text = value.as_text().ok_or_else(no_padding)?;
                let kept: String = text.chars().take(length.map_or(usize::MAX, |length| length as usize)).collect();
                let is_padded =
                    kept.ends_with(' ') || length.is_some_and(|length| kept.chars().count() as u64 != length);
                if is_padded { Err(no_padding()) } else { Ok(Typed::text(&kept)) }
            }
            Target::AnyNumeric => {
                let value = self.resolve(value, &Type::Numeric(Numeric::DEFAULT))?;
                let numeric = self.numeric_for(&value).unwrap_or(Numeric::DEFAULT);
                self.cast(value, &Type::Numeric(numeric))
            }
        }
    }

    pub(super) fn cast(&mut self, value: Typed, to: &Type) -> Result<Typed> {
        let value = self.resolve(value, to)?;
        let zone = self.context.zone;
        match (&value.ty, to) {
            (from, _) if from == to => Ok(value),
            _ if self.mysql.is_some()
                && let Some(converted) = self.mysql_conversion(&value, to)? =>
            {
                Ok(converted)
            }
            (from, _) if is_of_catalog(from) || is_of_catalog(to) => self.cast_of_catalog(value, to),
            (Type::Timestamptz, Type::Timestamp | Type::Date | Type::Time) => self.cast(to_local(value, zone), to),
            (Type::Timestamp | Type::Date, Type::Timestamptz) => Ok(to_utc(self.cast(value, &Type::Timestamp)?, zone)),
            (Type::Time, Type::Interval) => Ok(since_midnight(value)),
            (Type::Interval, Type::Time) => {
                Ok(Typed::call(Function::Time(TimeFunction::TimeOfDay), [value], Type::Time))
            }
            (from, _) if !has_cast(from, to) => {
                Err(SqlState::CannotCoerce.error(format!("cannot cast type {from} to {to}")))
            }
            (from, _) if value.literal().is_none() && only_widens(from, to) => {
                Ok(Typed::new(cast(value.expr, to.to_arrow()), to.clone()))
            }
            _ => Ok(Typed::call(Function::Convert(zone.clone()), [value], to.clone())),
        }
    }

    /// Converts a value that is to be stored in `column`.
    pub(super) fn assign(&mut self, value: Typed, to: &Type, column: &str) -> Result<Typed> {
        let value = self.resolve(value, to)?;
        if self.mysql.is_none() && !has_assignment_cast(&value.ty, to) {
            let message = format!("column \"{column}\" is of type {to} but expression is of type {}", value.ty);
            return Err(SqlState::DatatypeMismatch.error(message).with_hint("Rewrite or cast the expression."));
        }
        self.cast(value, to)
    }

    /// Converts a function's argument, if PostgreSQL would do that unasked.
    pub(super) fn implicit(&mut self, value: Typed, to: &Type) -> Result<Option<Typed>> {
        if value.unknown || is_implicit(&value.ty, to) { self.cast(value, to).map(Some) } else { Ok(None) }
    }

    /// Converts each argument to its parameter's type, if they are as many and PostgreSQL would do that unasked.
    pub(super) fn converted(&mut self, arguments: &[Typed], parameters: &[Type]) -> Result<Option<Vec<Typed>>> {
        if arguments.len() != parameters.len() {
            return Ok(None);
        }
        let convert = |(argument, ty): (&Typed, &Type)| {
            let argument =
                if argument.operands.is_some() { self.resolve(argument.clone(), ty)? } else { argument.clone() };
            self.implicit(argument, ty)
        };
        arguments.iter().zip(parameters).map(convert).collect()
    }

    /// A call of `function`, if the arguments fit its parameters.
    pub(super) fn overload(
        &mut self,
        function: Function,
        arguments: &[Typed],
        parameters: &[Type],
        result: Type,
    ) -> Result<Option<Typed>> {
        Ok(self.converted(arguments, parameters)?.map(|arguments| Typed::call(function, arguments, result)))
    }

    /// Reads a value of unknown type as `ty`. A `numeric` keeps the scale that it was written with.
    pub(super) fn resolve(&mut self, value: Typed, ty: &Type) -> Result<Typed> {
        if value.operands.is_some() {
            return self.resolve_operands(value, ty);
        }
        if !value.unknown {
            return Ok(value);
        }
        if let Expr::Placeholder(parameter) = &value.expr {
            let slot = parameter.id.parse().ok().and_then(|index: usize| self.parameter_types.get_mut(index));
            slot.map(|slot| slot.get_or_insert_with(|| ty.clone()));
        }
        match value.as_text() {
            Some(text) if is_of_catalog(ty) => self.cast(Typed::text(text), ty),
            Some(text) if self.mysql.is_some() && matches!(ty, Type::Bytea | Type::Bool) => {
                self.cast(Typed::text(text), ty)
            }
            Some(text) => {
                let value = Typed::constant(&parse_text(text, ty, self.context.zone)?)?;
                Ok(if ty.is_document() { Typed::new(value.expr, ty.clone()) } else { value })
            }
            None => Typed::null(ty.clone()),
        }
    }

    /// Reads an argument that has to be a constant. A parameter will be one, but has no value while it is described.
    pub(super) fn constant_or(&mut self, value: Typed, stand_in: Typed) -> Result<Typed> {
        let value = self.resolve(value, &stand_in.ty)?;
        let is_pending = self.parameter_values.is_none() && !self.parameter_types.is_empty() && value.is_null();
        Ok(if is_pending { stand_in } else { value })
    }

    /// Brings the results of a `CASE`, the sides of a `UNION` and the like to one type.
    pub(super) fn unify(&mut self, mut values: Vec<Typed>, construct: &str) -> Result<(Vec<Typed>, Type)> {
        if self.mysql.is_some() {
            self.mysql_alternatives(&mut values)?;
        }
        let mismatch = |a: &Type, b: &Type| {
            SqlState::DatatypeMismatch.error(format!("{construct} types {a} and {b} cannot be matched"))
        };
        self.unify_or(values, mismatch)
    }

    pub(super) fn unify_or(
        &mut self,
        values: Vec<Typed>,
        mismatch: impl Fn(&Type, &Type) -> QueryError,
    ) -> Result<(Vec<Typed>, Type)> {
        let known = self.common_type(&values, &mismatch)?;
        let values: Vec<_> = values.into_iter().map(|value| self.resolve(value, &known)).collect::<Result<_>>()?;
        let ty = self.common_type(&values, &mismatch)?;
        Ok((values.into_iter().map(|value| self.cast(value, &ty)).collect::<Result<_>>()?, ty))
    }

    /// The narrowest `numeric` that holds an integer or a `numeric`.
    pub(super) fn numeric_for(&self, value: &Typed) -> Option<Numeric> {
        // A parameter's value must not change the result's type, which was promised before it was known.
        match value.as_integer().filter(|_| self.parameter_types.is_empty()) {
            Some(integer) => {
                Some(Numeric::with_digits(integer.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1, 0))
            }
            None => numeric_of(&value.ty),
        }
    }

    /// The value in a form that every engine orders and compares as PostgreSQL does.
    pub(super) fn comparable(&mut self, value: Typed) -> Result<Typed> {
        match value.ty {
            Type::Interval => Ok(Typed::call(Function::IntervalMicros, [value], Type::Int8)),
            Type::Array(_) => Err(unsupported("ordering arrays")),
            Type::Struct(_) | Type::Map(..) => Err(unsupported(format_args!("ordering values of type {}", value.ty))
                .with_hint("Order by the members that matter.")),
            _ => self.groupable(value),
        }
    }

    /// The value in a form that is equal on every engine where PostgreSQL's is, and still of its own type.
    pub(super) fn groupable(&mut self, value: Typed) -> Result<Typed> {
        let value = self.resolve(value, &Type::Text)?;
        match value.ty.clone() {
            ty @ (Type::Float4 | Type::Float8) => Ok(Typed::call(Function::CanonicalFloat, [value], ty)),
            ty if !has_plain_equality(&ty) => {
                Err(unsupported(format_args!("comparing or grouping values of type {ty}")))
            }
            _ => Ok(value),
        }
    }

    /// A second use of an operand, counted against the statement's size.
    pub(super) fn copy(&mut self, value: &Typed) -> Result<Typed> {
        let (ty, operands) = (value.ty.clone(), value.operands.clone());
        Ok(Typed {
            expr: self.copy_expr(&value.expr)?,
            ty,
            unknown: value.unknown,
            operands,
            shown_scale: value.shown_scale,
        })
    }

    pub(super) fn copy_expr(&mut self, value: &Expr) -> Result<Expr> {
        if value.is_volatile() {
            return Err(unsupported("a volatile function where its value is needed twice")
                .with_hint("Compute it as a column of a subquery."));
        }
        let mut nodes = 0;
        let counted = value.apply(|expr| {
            nodes += match expr {
                // A subquery's nodes are among those bound so far.
                Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_) => self.nodes / 16,
                _ => 1,
            };
            Ok(TreeNodeRecursion::Continue)
        });
        counted.for_client()?;
        self.spend(nodes).map(|()| value.clone())
    }

    pub(super) fn common_type(&self, values: &[Typed], mismatch: Mismatch) -> Result<Type> {
        let known = || values.iter().filter(|value| !value.unknown);
        if known().any(|value| value.ty.is_nested()) {
            return self.common_nested_type(&known().collect::<Vec<_>>(), mismatch);
        }
        let has_numeric = known().any(|value| matches!(value.ty, Type::Numeric(_)));
        let mut types = known()
            .map(|value| self.numeric_for(value).filter(|_| has_numeric).map_or(value.ty.clone(), Type::Numeric));
        let first = types.next().unwrap_or(Type::Text);
        types.try_fold(first, |a, b| wider(&a, &b).ok_or_else(|| mismatch(&a, &b)))
    }
}

/// Whether values are equal exactly when their bits are, which every engine can tell.
pub(super) fn has_plain_equality(ty: &Type) -> bool {
    !ty.contains(&|ty| ty.is_float() || ty.is_document() || matches!(ty, Type::Interval | Type::Map(..)))
}

pub(super) fn to_local(instant: Typed, zone: &Zone) -> Typed {
    if zone.is_utc() && instant.literal().is_none() {
        return Typed::new(cast(instant.expr, Type::Timestamp.to_arrow()), Type::Timestamp);
    }
    Typed::call(Function::ToLocal(zone.clone()), [instant], Type::Timestamp)
}

pub(super) fn to_utc(local: Typed, zone: &Zone) -> Typed {
    Typed::call(Function::ToUtc(zone.clone()), [local], Type::Timestamptz)
}

/// A literal in another type, if that loses nothing. Comparing a column in its own type lets bounds prune.
pub(super) fn narrowed(literal: &Typed, to: &Type, zone: &Zone) -> Option<Typed> {
    let is_exact = |ty: &Type| numeric_of(ty).is_some();
    let is_instant =
        |ty: &Type| matches!(ty, Type::Date | Type::Timestamp) || *ty == Type::Timestamptz && zone.is_utc();
    if literal.unknown || !(is_exact(&literal.ty) && is_exact(to) || is_instant(&literal.ty) && is_instant(to)) {
        return None;
    }
    let original = literal.literal()?;
    let there = convert(&original.to_array().ok()?, &literal.ty, to, zone).ok()?;
    let back = ScalarValue::try_from_array(&convert(&there, to, &literal.ty, zone).ok()?, 0).ok()?;
    (back == *original).then(|| Typed::constant(&there).ok())?
}

pub(super) fn numeric_of(ty: &Type) -> Option<Numeric> {
    match ty {
        Type::Int2 => Some(Numeric::with_digits(5, 0)),
        Type::Int4 => Some(Numeric::with_digits(10, 0)),
        Type::Int8 => Some(Numeric::with_digits(19, 0)),
        Type::Numeric(numeric) => Some(*numeric),
        _ => None,
    }
}

/// A type's family and its place in it. Values convert upwards unasked.
fn rank(ty: &Type) -> Option<(char, u8)> {
    Some(match ty {
        Type::Int2 => ('N', 0),
        Type::Int4 => ('N', 1),
        Type::Int8 => ('N', 2),
        Type::Numeric(_) => ('N', 3),
        Type::Float4 => ('N', 4),
        Type::Float8 => ('N', 5),
        Type::Date => ('D', 0),
        Type::Timestamp => ('D', 1),
        Type::Timestamptz => ('D', 2),
        _ => return None,
    })
}

fn is_implicit(from: &Type, to: &Type) -> bool {
    from == to
        || catalog_type::converts(from, to)
        || rank(from).zip(rank(to)).is_some_and(|(from, to)| from.0 == to.0 && from.1 <= to.1)
}

pub(super) fn wider(a: &Type, b: &Type) -> Option<Type> {
    match (a, b) {
        (Type::Numeric(_), _) | (_, Type::Numeric(_)) if let Some((a, b)) = numeric_of(a).zip(numeric_of(b)) => {
            Some(Type::Numeric(Numeric::with_digits(a.digits().max(b.digits()), a.scale.max(b.scale))))
        }
        (Type::Catalog(_), _) | (_, Type::Catalog(_)) if a != b => catalog_type::meeting(a, b),
        _ if is_implicit(a, b) => Some(b.clone()),
        _ => is_implicit(b, a).then(|| a.clone()),
    }
}

fn has_cast(from: &Type, to: &Type) -> bool {
    match (from, to) {
        (Type::Text, _) | (Type::Bool, Type::Int4) | (Type::Int4, Type::Bool) => true,
        (Type::Jsonb, _) if to.is_number() || *to == Type::Bool => true,
        (Type::Json, Type::Jsonb) | (Type::Jsonb, Type::Json) => true,
        _ => has_assignment_cast(from, to) || all_children(from, to, has_cast),
    }
}

/// Whether PostgreSQL converts a value unasked to store it in a column.
fn has_assignment_cast(from: &Type, to: &Type) -> bool {
    match (from, to) {
        (_, Type::Text) | (Type::Timestamp | Type::Timestamptz, Type::Time) => true,
        _ => is_implicit(from, to) || is_implicit(to, from) || all_children(from, to, has_assignment_cast),
    }
}

/// Whether the types are nested alike, and `converts` holds for each pair of types within them.
fn all_children(from: &Type, to: &Type, converts: fn(&Type, &Type) -> bool) -> bool {
    child_positions(from, to).is_some_and(|positions| {
        let from = from.children();
        positions.into_iter().zip(to.children()).all(|(position, to)| position.is_none_or(|at| converts(from[at], to)))
    })
}

/// For each of the children of `to`, the child of `from` that a cast takes it from. `None` unless they are nested alike.
pub(super) fn child_positions(from: &Type, to: &Type) -> Option<Vec<Option<usize>>> {
    match (from, to) {
        (Type::Array(_), Type::Array(_)) => Some(vec![Some(0)]),
        (Type::Map(..), Type::Map(..)) => Some(vec![Some(0), Some(1)]),
        (Type::Struct(from), Type::Struct(to)) => member_pairs(from, to),
        _ => None,
    }
}

/// Whether a cast can't fail and means the same everywhere. DataFusion can prune through these.
fn only_widens(from: &Type, to: &Type) -> bool {
    match (numeric_of(from), to) {
        (Some(from), Type::Numeric(to)) => from.digits() <= to.digits() && from.scale <= to.scale,
        _ => from.is_number() && is_implicit(from, to),
    }
}
