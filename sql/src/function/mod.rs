//! Every scalar function and operator that a plan can call, as one closed set.
//!
//! The binder has already chosen the overload and converted the arguments. The kernels here give each function
//! its meaning on DataFusion, and other engines match on [`Function`] to render it or to decline.

mod aggregate;
mod array;
mod catalog;
mod convert;
mod datetime;
mod format;
mod hash;
mod json;
mod keywords;
mod math;
mod nested;
mod number;
mod pattern;
mod rows;
mod strings;
mod text;
mod time;
mod volatile;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion as Recursion};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::DataFusionError;
use datafusion::functions::{core, crypto, string, unicode};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    Case, ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use icepilot_types::{QueryError, Type, Zone, struct_array};

use crate::error::ForClient;
pub(crate) use aggregate::mended;
pub use array::ArrayFunction;
pub(crate) use catalog::Viewer;
pub use catalog::{CatalogCall, CatalogFunction, Object};
pub(crate) use convert::convert;
pub use datetime::DateField;
pub use format::FormatFunction;
pub use hash::HashKey;
pub use json::JsonFunction;
pub(crate) use keywords::{Keyword, keywords};
pub use math::MathFunction;
pub use pattern::{Pattern, PatternFunction};
pub use strings::TextFunction;
pub use time::TimeFunction;
pub use volatile::VolatileFunction;

#[derive(Clone, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Function {
    /// A cast that can round or fail. The others are DataFusion's own `Cast`.
    Convert(Zone),
    /// Its argument, hidden from DataFusion's optimizer.
    Fence,

    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
    Negate,
    Abs,
    /// To a whole number: floats to even, and `numeric` away from zero.
    Round,
    Trunc,
    Ceil,
    Floor,
    Sqrt,
    Ln,
    Log,
    Exp,
    Power,
    /// Makes -0 and 0, and all NaNs, the same bits, because DataFusion compares floats by their bits.
    CanonicalFloat,

    MakeDate,
    /// `to_timestamp` of seconds.
    FromEpoch,
    AddDays,
    DaysBetween,
    /// To a `timestamp` or a `time`.
    AddInterval,
    /// Between two timestamps, in days and hours.
    Elapsed,
    /// By an integer.
    ScaleInterval,
    /// Its length with 30 days to a month, by which intervals compare.
    IntervalMicros,
    Extract(DateField),
    DateTrunc(DateField),
    ToLocal(Zone),
    ToUtc(Zone),
    /// Rounds a scanned column's nanosecond timestamps down, those within nested values too.
    ToMicroseconds,

    /// Of ASCII letters only, as in the C collation.
    Lower,
    Upper,
    Length,
    OctetLength,
    Substring,
    Left,
    Right,
    Btrim,
    Ltrim,
    Rtrim,
    Strpos,
    SplitPart,
    Replace,
    Repeat,
    Reverse,
    Lpad,
    Rpad,
    Translate,
    StartsWith,
    Md5,

    Coalesce,
    Greatest,
    Least,

    MakeArray,
    MakeStruct,
    /// From an array of keys and one of values.
    MakeMap,
    Element,
    /// Of a struct, by its position from 0.
    Member(usize),
    /// `map[key]`
    Lookup,
    MapKeys,
    MapValues,
    /// Of an array or a map.
    Cardinality,
    /// `value = ANY (array)`
    IsElement,

    Array(ArrayFunction),
    Catalog(CatalogCall),
    Format(FormatFunction),
    Json(JsonFunction),
    Math(MathFunction),
    Pattern(PatternFunction, Pattern),
    Text(TextFunction),
    Time(TimeFunction),
    Volatile(VolatileFunction),

    /// The `hash` mask. Only guards call it.
    Hash(HashKey),
}

const MAX_SPELLED_DEPTH: usize = 8;

/// A function at fixed argument and result types.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub function: Function,
    pub parameters: Vec<Type>,
    pub result: Type,
    signature: Signature,
    /// Stands for deeply nested arguments in its name. DataFusion spells a name out at every level whenever it wants a
    /// type, which takes cubic time in a long chain of operators.
    digest: Option<u64>,
}

impl Call {
    pub fn new(function: Function, parameters: Vec<Type>, result: Type) -> Self {
        let signature = match function {
            Function::Volatile(_) => Signature::nullary(Volatility::Volatile),
            _ => Signature::any(parameters.len(), Volatility::Immutable),
        };
        Self { function, parameters, result, signature, digest: None }
    }

    pub fn of(udf: &ScalarUDF) -> Option<&Self> {
        udf.inner().downcast_ref()
    }

    /// Whether it fails on values that queries test for first, as in `n <> 0 AND 1 / n > 0`.
    pub(crate) fn is_partial(&self) -> bool {
        use Function as F;
        match &self.function {
            F::Convert(_) => matches!(self.parameters[0], Type::Text | Type::Jsonb),
            F::Sqrt | F::Ln | F::Log | F::MakeDate => true,
            F::Catalog(call) => matches!(
                call.function,
                CatalogFunction::Read(_) | CatalogFunction::Find { .. } | CatalogFunction::HasPrivilege(_)
            ),
            F::Format(function) => matches!(function, FormatFunction::Parse(_)),
            F::Json(function) => *function == JsonFunction::ArrayLength,
            F::Math(function) => {
                matches!(function, MathFunction::Asin | MathFunction::Acos | MathFunction::WidthBucket)
            }
            F::Text(function) => matches!(function, TextFunction::Chr | TextFunction::Decode),
            F::Time(function) => matches!(function, TimeFunction::Divide | TimeFunction::MakeTime),
            _ => false,
        }
    }

    pub fn with(mut self, arguments: Vec<Expr>) -> Expr {
        let is_deep = arguments.iter().any(|argument| is_deeper(argument, MAX_SPELLED_DEPTH));
        self.digest = is_deep.then(|| BuildHasherDefault::<DefaultHasher>::default().hash_one(&arguments));
        ScalarUDF::new_from_impl(self).call(arguments)
    }

    pub(crate) fn evaluate(&self, arguments: &[ColumnarValue], rows: usize) -> Result<ColumnarValue, QueryError> {
        use Function as F;
        let arrays = || ColumnarValue::values_to_arrays(arguments).for_client();
        let values = match &self.function {
            F::Convert(zone) => convert(&arrays()?[0], &self.parameters[0], &self.result, zone)?,
            F::Fence => return Ok(arguments[0].clone()),
            F::Add | F::Subtract | F::Multiply | F::Divide | F::Modulo => number::binary(self, arguments)?,
            F::Negate | F::Abs | F::Round | F::Trunc | F::Ceil | F::Floor => number::unary(self, &arrays()?[0])?,
            F::Sqrt | F::Ln | F::Log | F::Exp | F::CanonicalFloat => number::unary(self, &arrays()?[0])?,
            F::Power => number::power(&arrays()?)?,
            F::MakeDate => datetime::make_date(&arrays()?)?,
            F::FromEpoch => datetime::from_epoch(&arrays()?[0])?,
            F::AddDays => datetime::add_days(&arrays()?)?,
            F::DaysBetween => datetime::days_between(&arrays()?)?,
            F::AddInterval => datetime::add_interval(&arrays()?)?,
            F::Elapsed => datetime::elapsed(&arrays()?)?,
            F::ScaleInterval => datetime::scale_interval(&arrays()?)?,
            F::IntervalMicros => datetime::interval_micros(&arrays()?[0])?,
            F::Extract(field) if self.parameters[0] == Type::Interval => datetime::of_interval(*field, &arrays()?[0])?,
            F::Extract(field) => datetime::extract(*field, &arrays()?[0])?,
            F::DateTrunc(field) => datetime::truncate(*field, &arrays()?[0])?,
            F::ToLocal(zone) => datetime::shift(&arrays()?[0], &self.result, |micros| zone.to_local(micros))?,
            F::ToUtc(zone) => datetime::shift(&arrays()?[0], &self.result, |micros| zone.to_utc(micros))?,
            F::ToMicroseconds => convert::to_microseconds(&arrays()?[0], &self.result)?,
            F::Lower => text::map(&arrays()?[0], str::to_ascii_lowercase),
            F::Upper => text::map(&arrays()?[0], str::to_ascii_uppercase),
            F::Reverse => text::map(&arrays()?[0], |text| text.chars().rev().collect()),
            F::OctetLength => arrow::compute::kernels::length::length(&arrays()?[0]).for_client()?,
            F::Substring => text::substring(&arrays()?)?,
            F::Repeat => text::repeat(&arrays()?)?,
            F::Replace => text::replace(&arrays()?)?,
            F::SplitPart => text::split_part(&arrays()?)?,
            F::Lpad | F::Rpad => text::pad(&arrays()?, self.function == F::Lpad)?,
            F::Translate => text::translate(&arrays()?)?,
            F::Length => self.delegate(&unicode::character_length(), arguments)?,
            F::Left => self.delegate(&unicode::left(), arguments)?,
            F::Right => self.delegate(&unicode::right(), arguments)?,
            F::Strpos => self.delegate(&unicode::strpos(), arguments)?,
            F::Btrim => self.delegate(&string::btrim(), arguments)?,
            F::Ltrim => self.delegate(&string::ltrim(), arguments)?,
            F::Rtrim => self.delegate(&string::rtrim(), arguments)?,
            F::StartsWith => self.delegate(&string::starts_with(), arguments)?,
            F::Md5 => self.delegate(&crypto::md5(), arguments)?,
            F::Greatest => self.delegate(&core::greatest(), arguments)?,
            F::Least => self.delegate(&core::least(), arguments)?,
            F::Coalesce => coalesce(arrays()?)?,
            F::MakeArray => nested::make_array(&arrays()?)?,
            F::MakeStruct => struct_array(&self.result, arrays()?, None)?,
            F::MakeMap => nested::make_map(&arrays()?)?,
            F::Element => nested::element(&arrays()?)?,
            F::Member(position) => nested::child(&arrays()?[0], *position)?,
            F::Lookup => nested::lookup(&arrays()?)?,
            F::MapKeys => nested::map_side(&arrays()?[0], 0)?,
            F::MapValues => nested::map_side(&arrays()?[0], 1)?,
            F::Cardinality => nested::cardinality(&arrays()?[0]),
            F::IsElement => nested::is_element(&arrays()?)?,
            F::Array(function) => array::evaluate(*function, &arrays()?)?,
            F::Catalog(function) => function.evaluate(self, &arrays()?)?,
            F::Format(function) => format::evaluate(function, self, &arrays()?)?,
            F::Json(function) => json::evaluate(function, self, &arrays()?)?,
            F::Math(function) => math::evaluate(*function, self, &arrays()?)?,
            F::Pattern(function, pattern) => pattern.evaluate(*function, &arrays()?)?,
            F::Text(function) => strings::evaluate(*function, self, &arrays()?)?,
            F::Time(function) => time::evaluate(*function, self, &arrays()?)?,
            F::Volatile(function) => return Ok(ColumnarValue::Array(volatile::evaluate(*function, rows))),
            F::Hash(key) => key.hash(&arrays()?[0], &self.result)?,
        };
        if arguments.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
            return ScalarValue::try_from_array(&values, 0).for_client().map(ColumnarValue::Scalar);
        }
        Ok(ColumnarValue::Array(values))
    }

    /// Runs DataFusion's own kernel, where that already has PostgreSQL's meaning.
    fn delegate(&self, udf: &ScalarUDF, arguments: &[ColumnarValue]) -> Result<ArrayRef, QueryError> {
        let field = |data_type| Arc::new(arrow::datatypes::Field::new("", data_type, true));
        let rows = arguments.iter().find_map(|argument| match argument {
            ColumnarValue::Array(values) => Some(values.len()),
            ColumnarValue::Scalar(_) => None,
        });
        let types: Vec<_> = arguments.iter().map(ColumnarValue::data_type).collect();
        let values = udf.invoke_with_args(ScalarFunctionArgs {
            args: arguments.to_vec(),
            return_field: field(udf.return_type(&types).unwrap_or(self.result.to_arrow())),
            arg_fields: types.into_iter().map(field).collect(),
            number_rows: rows.unwrap_or(1),
            config_options: DEFAULT_OPTIONS.clone(),
        });
        cast(&values.for_client()?.into_array(rows.unwrap_or(1)).for_client()?, &self.result.to_arrow()).for_client()
    }
}

static DEFAULT_OPTIONS: std::sync::LazyLock<Arc<datafusion::config::ConfigOptions>> =
    std::sync::LazyLock::new(Arc::default);

fn is_deeper(expr: &Expr, levels: usize) -> bool {
    let visit = |child: &Expr| Ok(if is_deeper(child, levels - 1) { Recursion::Stop } else { Recursion::Continue });
    levels == 0 || expr.apply_children(visit).is_ok_and(|end| end == Recursion::Stop)
}

impl ScalarUDFImpl for Call {
    fn name(&self) -> &str {
        (&self.function).into()
    }

    /// DataFusion tells expressions apart by this name, so it holds all that distinguishes two calls.
    fn schema_name(&self, arguments: &[Expr]) -> Result<String, DataFusionError> {
        let arguments: Vec<_> = match self.digest {
            Some(digest) => vec![format!("#{digest:x}")],
            None => arguments.iter().map(|argument| argument.schema_name().to_string()).collect(),
        };
        Ok(format!("{:?}({})::{:?}", self.function, arguments.join(","), self.result))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType, DataFusionError> {
        Ok(self.result.to_arrow())
    }

    fn invoke_with_args(&self, invocation: ScalarFunctionArgs) -> Result<ColumnarValue, DataFusionError> {
        // To learn what a subquery gives for no rows, the optimizer puts untyped NULLs in place of aggregates.
        let typed = |(argument, ty): (ColumnarValue, &Type)| {
            if argument.data_type().is_null() { argument.cast_to(&ty.to_arrow(), None) } else { Ok(argument) }
        };
        let arguments: Vec<_> =
            invocation.args.into_iter().zip(&self.parameters).map(typed).collect::<Result<_, _>>()?;
        self.evaluate(&arguments, invocation.number_rows).map_err(|error| DataFusionError::External(Box::new(error)))
    }

    /// `coalesce` must not evaluate arguments that it doesn't need, and in DataFusion only `CASE` is lazy.
    fn simplify(&self, mut arguments: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult, DataFusionError> {
        if self.function != Function::Coalesce || arguments.iter().any(Expr::is_volatile) {
            return Ok(ExprSimplifyResult::Original(arguments));
        }
        let last = arguments.pop().map(Box::new);
        let branches = arguments.into_iter().map(|value| (Box::new(value.clone().is_not_null()), Box::new(value)));
        Ok(ExprSimplifyResult::Simplified(Expr::Case(Case::new(None, branches.collect(), last))))
    }

    fn short_circuits(&self) -> bool {
        self.function == Function::Coalesce
    }
}

fn coalesce(mut arguments: Vec<ArrayRef>) -> Result<ArrayRef, QueryError> {
    let first = arguments.remove(0);
    let fill =
        |known: ArrayRef, next| arrow::compute::kernels::zip::zip(&arrow::compute::is_null(&known)?, &next, &known);
    arguments.into_iter().try_fold(first, fill).for_client()
}
