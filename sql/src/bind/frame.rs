//! A window's frame: `ROWS`, `RANGE` or `GROUPS`, between two bounds.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use icepilot_types::{Numeric, QueryError, SqlState, Type};
use sqlparser::ast::{self, WindowFrameBound as Bound, WindowFrameUnits as Units};

use super::scope::{Clause, Scope};
use super::typed::Typed;
use super::{Binder, Result};
use crate::error::unsupported;

const UNBOUNDED: ScalarValue = ScalarValue::UInt64(None);
/// More than the rows of a partition or the gap between two integers, and safe to add to either.
const MAX_OFFSET: i64 = 1 << 40;

impl<'a> Binder<'a> {
    /// With a `RANGE` offset, `order` is given a type to which that can be added without overflow.
    pub(super) fn frame(&mut self, written: Option<&'a ast::WindowFrame>, order: &mut [Typed]) -> Result<WindowFrame> {
        let (units, start, end) = match written {
            None => (Units::Range, &Bound::Preceding(None), &Bound::CurrentRow),
            Some(frame) => (frame.units, &frame.start_bound, frame.end_bound.as_ref().unwrap_or(&Bound::CurrentRow)),
        };
        if matches!(
            (start, end),
            (Bound::Following(None), _)
                | (_, Bound::Preceding(None))
                | (Bound::CurrentRow, Bound::Preceding(_))
                | (Bound::Following(_), Bound::Preceding(_) | Bound::CurrentRow)
        ) {
            return Err(SqlState::WindowingError.error("a frame cannot end before it starts"));
        }
        if units == Units::Groups && order.is_empty() {
            return Err(SqlState::WindowingError.error("GROUPS mode requires an ORDER BY clause"));
        }
        let written = [start, end].into_iter().filter_map(|bound| match bound {
            Bound::Preceding(offset) | Bound::Following(offset) => offset.as_deref(),
            Bound::CurrentRow => None,
        });
        let offsets = self.exprs(written, &mut Clause::plain(&Scope::default(), "a window frame"))?;
        let has_offset = !offsets.is_empty();
        let offsets = match units {
            Units::Range if has_offset => self.distances(offsets, order)?,
            _ => offsets.into_iter().map(|offset| self.steps(offset)).collect::<Result<_>>()?,
        };
        let mut offsets = offsets.into_iter();
        let [first, last] = [start, end].map(|bound| {
            let mut offset = |written: &Option<_>| written.as_ref().and_then(|_| offsets.next()).unwrap_or(UNBOUNDED);
            match bound {
                Bound::CurrentRow => WindowFrameBound::CurrentRow,
                Bound::Preceding(written) => WindowFrameBound::Preceding(offset(written)),
                Bound::Following(written) => WindowFrameBound::Following(offset(written)),
            }
        });
        let is_empty = match (&first, &last) {
            (WindowFrameBound::Preceding(first), WindowFrameBound::Preceding(last)) => !first.is_null() && first < last,
            (WindowFrameBound::Following(first), WindowFrameBound::Following(last)) => !last.is_null() && first > last,
            _ => false,
        };
        let is_ordered = order.iter().any(|key| key.literal().is_none());
        Ok(match units {
            _ if is_empty => return Err(unsupported("a frame that is always empty")),
            Units::Rows => WindowFrame::new_bounds(WindowFrameUnits::Rows, first, last),
            _ if has_offset && !is_ordered => return Err(unsupported("a frame offset in the order of a constant")),
            Units::Groups if has_offset => WindowFrame::new_bounds(WindowFrameUnits::Groups, first, last),
            _ if is_ordered => WindowFrame::new_bounds(WindowFrameUnits::Range, first, last),
            // Without an order all rows are peers.
            _ => WindowFrame::new(None),
        })
    }

    /// An offset of `ROWS` or `GROUPS`.
    fn steps(&mut self, offset: Typed) -> Result<ScalarValue> {
        let offset = self.constant_or(offset, Typed::integer(1))?;
        match checked(&self.cast(offset, &Type::Int8)?)? {
            ScalarValue::Int64(Some(steps)) => Ok(ScalarValue::UInt64(Some(steps.min(MAX_OFFSET).unsigned_abs()))),
            _ => Err(not_constant()),
        }
    }

    /// The offsets of `RANGE`.
    fn distances(&mut self, offsets: Vec<Typed>, order: &mut [Typed]) -> Result<Vec<ScalarValue>> {
        let [key] = order else {
            return Err(SqlState::WindowingError.error("RANGE with an offset requires exactly one ORDER BY column"));
        };
        let is_time = matches!(key.ty, Type::Date | Type::Timestamp | Type::Timestamptz);
        let stand_in = match is_time {
            true => self.cast(Typed::unknown(datafusion::logical_expr::lit("1 day")), &Type::Interval)?,
            false if key.ty.is_number() => self.cast(Typed::integer(1), &key.ty)?,
            false => return Err(unsupported(format_args!("RANGE with an offset for column type {}", key.ty))),
        };
        let offsets = offsets.into_iter().map(|offset| self.constant_or(offset, stand_in.clone()));
        let offsets: Vec<_> = offsets.collect::<Result<_>>()?;
        let fits = |offset: &Type| match &key.ty {
            ty if ty.is_integer() => offset.is_integer(),
            ty if ty.is_number() => offset.is_number() && (ty.is_float() || !offset.is_float()),
            _ => *offset == Type::Interval,
        };
        if let Some(offset) = offsets.iter().find(|offset| !fits(&offset.ty)) {
            return Err(unsupported(format_args!("RANGE for column type {} and offset type {}", key.ty, offset.ty)));
        }
        let scale = |value: &Typed| if let Type::Numeric(numeric) = value.ty { numeric.scale } else { 0 };
        let scale = offsets.iter().map(scale).fold(scale(key), u8::max);
        let is_small = |offset: &Typed| offset.as_integer().is_some_and(|offset| offset <= MAX_OFFSET);
        let has_days = |offset: &Typed| matches!(offset.literal(), Some(ScalarValue::IntervalMonthDayNano(Some(span))) if (span.months, span.days) != (0, 0));
        let ty = match key.ty {
            Type::Timestamptz if !self.context.zone.is_utc() && offsets.iter().any(has_days) => {
                return Err(unsupported("a RANGE of days or months of timestamptz outside UTC"));
            }
            Type::Timestamptz => Type::Timestamptz,
            Type::Date | Type::Timestamp => Type::Timestamp,
            Type::Float4 | Type::Float8 => Type::Float8,
            Type::Int2 | Type::Int4 if offsets.iter().all(is_small) => Type::Int8,
            _ => Type::Numeric(Numeric::with_digits(Numeric::MAX_PRECISION, scale)),
        };
        *key = self.cast(key.clone(), &ty)?;
        let ty = if is_time { Type::Interval } else { ty };
        offsets.into_iter().map(|offset| checked(&self.cast(offset, &ty)?)).collect()
    }
}

fn checked(offset: &Typed) -> Result<ScalarValue> {
    let offset = offset.literal().ok_or_else(not_constant)?;
    let is_negative = match *offset {
        ScalarValue::Int64(Some(offset)) => offset < 0,
        ScalarValue::Decimal128(Some(offset), ..) => offset < 0,
        ScalarValue::Float64(Some(offset)) if offset.is_finite() => offset < 0.0,
        ScalarValue::IntervalMonthDayNano(Some(span)) => match [span.months.into(), span.days.into(), span.nanoseconds]
        {
            parts if parts.iter().all(|part| *part >= 0) => false,
            parts if parts.iter().all(|part| *part <= 0) => true,
            _ => return Err(unsupported("a frame offset whose parts differ in sign")),
        },
        _ if offset.is_null() => return Err(SqlState::NullValueNotAllowed.error("frame offset must not be null")),
        _ => return Err(unsupported("a frame offset that is not finite")),
    };
    if is_negative {
        return Err(SqlState::InvalidPrecedingOrFollowingSize.error("frame offset must not be negative"));
    }
    Ok(offset.clone())
}

fn not_constant() -> QueryError {
    unsupported("a frame offset that is not a constant")
}
