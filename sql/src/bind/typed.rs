//! An expression with its SQL type. Calls on constants are computed as they are built.

use std::rc::Rc;

use arrow::array::ArrayRef;
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{Case, ColumnarValue, Expr, lit};
use icepilot_types::{SqlState, Type, Zone};

use super::{Result, fence};
use crate::error::ForClient;
use crate::{Call, Function};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Typed {
    pub expr: Expr,
    /// Text, for as long as it is `unknown`.
    pub ty: Type,
    /// A quoted literal, a NULL or an undeclared parameter, which takes whatever type its place calls for.
    pub unknown: bool,
    /// The operands of a `ROW`, an `ARRAY` or a `map`, for as long as their place may still give some a type.
    pub operands: Option<Rc<[Typed]>>,
    /// The decimals that it is yet to be rounded to, if it comes from a quotient in MySQL's dialect.
    pub shown_scale: Option<u8>,
}

impl Typed {
    pub fn new(expr: Expr, ty: Type) -> Self {
        Self { expr, ty, unknown: false, operands: None, shown_scale: None }
    }

    pub fn unknown(expr: Expr) -> Self {
        Self { unknown: true, ..Self::new(expr, Type::Text) }
    }

    pub fn column(name: &str, ty: Type) -> Self {
        Self::new(Expr::Column(Column::new_unqualified(name)), ty)
    }

    pub fn boolean(expr: Expr) -> Self {
        Self::new(expr, Type::Bool)
    }

    pub fn integer(value: i32) -> Self {
        Self::new(lit(value), Type::Int4)
    }

    pub fn text(value: &str) -> Self {
        Self::new(lit(value), Type::Text)
    }

    pub fn null(ty: Type) -> Result<Self> {
        Ok(Self::new(lit(ScalarValue::try_from(ty.to_arrow()).for_client()?), ty))
    }

    /// From an array of one value.
    pub fn constant(value: &ArrayRef) -> Result<Self> {
        let unfit = || SqlState::DatatypeMismatch.error(format!("no SQL type holds {}", value.data_type()));
        let ty = Type::from_arrow(value.data_type()).ok_or_else(unfit)?;
        Ok(Self::new(lit(ScalarValue::try_from_array(value, 0).for_client()?), ty))
    }

    /// A call that fails on constants stays in the plan: it may be in a branch that no row takes.
    pub fn call(function: Function, arguments: impl IntoIterator<Item = Typed>, result: Type) -> Self {
        let (call, arguments) = call_of(function, arguments, &result);
        match computed(&call, &arguments) {
            Some(Ok(value)) => Self::new(value, result),
            _ => Self::new(call.with(arguments), result),
        }
    }

    /// A call that fails at once if it fails on constants.
    pub fn checked_call(function: Function, arguments: impl IntoIterator<Item = Typed>, result: Type) -> Result<Self> {
        let (call, arguments) = call_of(function, arguments, &result);
        Ok(Self::new(computed(&call, &arguments).unwrap_or_else(|| Ok(call.with(arguments)))?, result))
    }

    /// Every result already has the type of `otherwise`.
    pub fn case(branches: impl IntoIterator<Item = (Expr, Typed)>, otherwise: Typed) -> Self {
        let branches: Vec<_> = branches.into_iter().collect();
        let later_conditions = branches.iter().skip(1).map(|(when, _)| when);
        let results = branches.iter().map(|(_, then)| &then.expr);
        if otherwise.ty == Type::Bool && later_conditions.chain(results).chain([&otherwise.expr]).any(fence::can_fail) {
            // The optimizer turns a boolean CASE into ANDs and ORs, which evaluate every branch.
            let convert = |value, to| Self::call(Function::Convert(Zone::default()), [value], to);
            let branches: Vec<_> = branches.into_iter().map(|(when, then)| (when, convert(then, Type::Int4))).collect();
            return convert(Self::case(branches, convert(otherwise, Type::Int4)), Type::Bool);
        }
        let branches = branches.into_iter().map(|(when, then)| (Box::new(when), Box::new(then.expr)));
        Self::new(Expr::Case(Case::new(None, branches.collect(), Some(Box::new(otherwise.expr)))), otherwise.ty)
    }

    pub fn literal(&self) -> Option<&ScalarValue> {
        self.expr.as_literal()
    }

    pub fn is_null(&self) -> bool {
        self.literal().is_some_and(ScalarValue::is_null)
    }

    pub fn as_text(&self) -> Option<&str> {
        self.literal()?.try_as_str()?
    }

    pub fn as_integer(&self) -> Option<i64> {
        match *self.literal()? {
            ScalarValue::Int16(value) => value.map(i64::from),
            ScalarValue::Int32(value) => value.map(i64::from),
            ScalarValue::Int64(value) => value,
            _ => None,
        }
    }

    pub fn type_name(&self) -> String {
        if self.unknown { "unknown".into() } else { self.ty.to_string() }
    }
}

fn call_of(function: Function, arguments: impl IntoIterator<Item = Typed>, result: &Type) -> (Call, Vec<Expr>) {
    let (arguments, types) = arguments.into_iter().map(|typed| (typed.expr, typed.ty.stored())).unzip();
    (Call::new(function, types, result.stored()), arguments)
}

/// `None` unless the arguments are constants.
fn computed(call: &Call, arguments: &[Expr]) -> Option<Result<Expr>> {
    let constants = arguments.iter().map(|argument| Some(ColumnarValue::Scalar(argument.as_literal()?.clone())));
    match call.evaluate(&constants.collect::<Option<Vec<_>>>()?, 1) {
        Ok(ColumnarValue::Scalar(value)) => Some(Ok(lit(value))),
        Ok(ColumnarValue::Array(_)) => None,
        Err(error) => Some(Err(error)),
    }
}

/// Joins operands into a tree of logarithmic depth, since generated SQL has very long chains of `OR`.
pub(super) fn balanced(mut operands: Vec<Expr>, join: fn(Expr, Expr) -> Expr) -> Option<Expr> {
    if operands.len() <= 1 {
        return operands.pop();
    }
    let right = operands.split_off(operands.len() / 2);
    Some(join(balanced(operands, join)?, balanced(right, join)?))
}
