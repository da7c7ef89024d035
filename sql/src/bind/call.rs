//! Function calls: which overload a name and its arguments mean.

use datafusion::logical_expr::{Operator, lit};
use icepilot_types::{QueryError, SqlState, Type};
use sqlparser::ast;

use super::calendar::INTERVAL_PARTS;
use super::catalog::type_of_value;
use super::construct::Constructor;
use super::names::Target;
use super::scope::Clause;
use super::typed::Typed;
use super::{Binder, Result, aggregate};
use crate::catalog::PG_CATALOG;
use crate::error::unsupported;
use crate::parse::{folded, name_parts};
use crate::{Call, Function, PatternFunction, VolatileFunction};

/// The release whose meaning queries have.
pub const POSTGRES_VERSION: &str = "15.0";

/// The functions with one fixed list of parameters per arity.
fn signature(name: &str, arity: usize) -> Option<(Function, &'static [Type], Type)> {
    use Type::{Bool, Date, Float8, Int4, Int8, Text, Timestamptz};
    Some(match (name, arity) {
        ("lower", 1) => (Function::Lower, &[Text], Text),
        ("upper", 1) => (Function::Upper, &[Text], Text),
        ("reverse", 1) => (Function::Reverse, &[Text], Text),
        ("md5", 1) => (Function::Md5, &[Text], Text),
        ("length" | "char_length" | "character_length", 1) => (Function::Length, &[Text], Int4),
        ("octet_length", 1) => (Function::OctetLength, &[Text], Int4),
        ("substr" | "substring", 2) => (Function::Substring, &[Text, Int4], Text),
        ("substr" | "substring", 3) => (Function::Substring, &[Text, Int4, Int4], Text),
        ("left", 2) => (Function::Left, &[Text, Int8], Text),
        ("right", 2) => (Function::Right, &[Text, Int8], Text),
        ("btrim", 2) => (Function::Btrim, &[Text, Text], Text),
        ("ltrim", 2) => (Function::Ltrim, &[Text, Text], Text),
        ("rtrim", 2) => (Function::Rtrim, &[Text, Text], Text),
        ("strpos", 2) => (Function::Strpos, &[Text, Text], Int4),
        ("starts_with", 2) => (Function::StartsWith, &[Text, Text], Bool),
        ("split_part", 3) => (Function::SplitPart, &[Text, Text, Int4], Text),
        ("replace", 3) => (Function::Replace, &[Text, Text, Text], Text),
        ("translate", 3) => (Function::Translate, &[Text, Text, Text], Text),
        ("repeat", 2) => (Function::Repeat, &[Text, Int4], Text),
        ("make_date", 3) => (Function::MakeDate, &[Int4, Int4, Int4], Date),
        ("to_timestamp", 1) => (Function::FromEpoch, &[Float8], Timestamptz),
        ("lpad", 3) => (Function::Lpad, &[Text, Int4, Text], Text),
        ("rpad", 3) => (Function::Rpad, &[Text, Int4, Text], Text),
        _ => return None,
    })
}

impl<'a> Binder<'a> {
    pub(super) fn call(&mut self, call: &'a ast::Function, clause: &mut Clause<'_, 'a>) -> Result<Typed> {
        let name = function_name(&call.name);
        if call.null_treatment.is_some()
            || !call.within_group.is_empty() && !aggregate::is_aggregate(&name)
            || call.parameters != ast::FunctionArguments::None
        {
            return Err(unsupported(call));
        }
        if aggregate::spans_rows(&name, call) {
            return self.aggregate_or_window(&name, call, clause);
        }
        if name == "make_interval" {
            let parts = self.named_arguments(call, &INTERVAL_PARTS, clause)?;
            return self.function(&name, parts);
        }
        let Arguments { values, distinct: false, order_by: [], star: false } = Arguments::of(call)? else {
            return Err(no_function(&name, &[]));
        };
        if call.filter.is_some() {
            return Err(
                SqlState::SyntaxError.error(format!("FILTER specified, but {name} is not an aggregate function"))
            );
        }
        let arguments = self.exprs(values, clause)?;
        self.function(&name, arguments)
    }

    /// Arguments given by position or as `name => value`, with 0 for those left out.
    fn named_arguments(
        &mut self,
        call: &'a ast::Function,
        names: &[&str],
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Vec<Typed>> {
        use ast::{FunctionArg, FunctionArgExpr};
        let list = match &call.args {
            ast::FunctionArguments::List(list) if list.clauses.is_empty() && call.filter.is_none() => list,
            _ => return Err(unsupported(call)),
        };
        let mut values = vec![None; names.len()];
        for (position, argument) in list.args.iter().enumerate() {
            let (position, value) = match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => (Some(position), value),
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
                    (names.iter().position(|known| *known == folded(name)), value)
                }
                _ => return Err(unsupported(call)),
            };
            let slot = position.and_then(|position| values.get_mut(position)).filter(|slot| slot.is_none());
            *slot.ok_or_else(|| no_function(&call.name.to_string(), &[]))? = Some(self.expr(value, clause)?);
        }
        Ok(values.into_iter().map(|value| value.unwrap_or(Typed::integer(0))).collect())
    }

    /// The functions that SQL spells with keywords.
    pub(super) fn special_call(&mut self, expr: &'a ast::Expr, clause: &mut Clause<'_, 'a>) -> Result<Typed> {
        use ast::{
            CeilFloorKind::DateTimeField as Plain, DateTimeField::NoDateTime, Expr as E, TrimWhereField as Side,
        };
        let (name, arguments): (_, Vec<&ast::Expr>) = match expr {
            E::Extract { field, expr, .. } => {
                let value = self.expr(expr, clause)?;
                return self.extract(field.to_string().trim_matches('\''), value);
            }
            E::AtTimeZone { timestamp, time_zone } => ("timezone", vec![time_zone, timestamp]),
            E::Ceil { expr, field: Plain(NoDateTime) } => ("ceil", vec![expr]),
            E::Floor { expr, field: Plain(NoDateTime) } => ("floor", vec![expr]),
            E::Overlay { expr, overlay_what, overlay_from, overlay_for } => (
                "overlay",
                [expr, overlay_what, overlay_from].into_iter().chain(overlay_for).map(AsRef::as_ref).collect(),
            ),
            E::Position { expr, r#in } => ("strpos", vec![r#in, expr]),
            E::Substring { expr, substring_from, substring_for, shorthand, .. } => {
                let mut arguments = self
                    .exprs([expr].into_iter().chain(substring_from).chain(substring_for).map(AsRef::as_ref), clause)?;
                if substring_from.is_none() {
                    arguments.insert(1, Typed::integer(1));
                }
                let is_pattern = |from: &Typed| from.ty == Type::Text && (!from.unknown || from.as_text().is_some());
                if !shorthand && arguments.get(1).is_some_and(is_pattern) {
                    let found = match arguments.len() {
                        2 => self.search(PatternFunction::Substring, &arguments, Typed::text(""), Type::Text)?,
                        _ => return Err(unsupported("substring with a pattern and an escape")),
                    };
                    return found.ok_or_else(|| no_function("substring", &arguments));
                }
                return self.function("substring", arguments);
            }
            E::Trim { expr, trim_where, trim_what, trim_characters } => {
                let name = match trim_where {
                    Some(Side::Leading) => "ltrim",
                    Some(Side::Trailing) => "rtrim",
                    Some(Side::Both) | None => "btrim",
                };
                (
                    name,
                    [expr.as_ref()]
                        .into_iter()
                        .chain(trim_what.as_deref())
                        .chain(trim_characters.iter().flatten())
                        .collect(),
                )
            }
            other => return Err(unsupported(format_args!("the expression \"{other}\""))),
        };
        let arguments = self.exprs(arguments, clause)?;
        self.function(name, arguments)
    }

    pub(super) fn function(&mut self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        let missing = no_function(name, &arguments);
        match (name, &arguments[..]) {
            ("pg_typeof", [value]) => return Ok(type_of_value(value)),
            ("array_lower" | "array_upper", [array, _]) => {
                return self.array_bound(name, array.lower_bound(), arguments);
            }
            _ => {}
        }
        let mut arguments: Vec<_> = arguments.into_iter().map(Typed::ordinary).collect();
        if matches!((name, arguments.len()), ("btrim" | "ltrim" | "rtrim", 1) | ("lpad" | "rpad", 2)) {
            arguments.push(Typed::text(" "));
        }
        if let ("left" | "right", [_, count]) = (name, &mut arguments[..]) {
            // The kernel takes a `bigint`, but a parameter here is an `integer`.
            *count = self.resolve(count.clone(), &Type::Int4)?;
        }
        let result = match signature(name, arguments.len()) {
            Some((Function::Length | Function::OctetLength, ..)) if arguments[0].ty == Type::Bytea => {
                Some(Typed::call(Function::OctetLength, arguments, Type::Int4))
            }
            Some((function, parameters, result)) => self.overload(function, &arguments, parameters, result)?,
            None if let Some(value) = self.of_family(name, &arguments)? => Some(value),
            None if arguments.is_empty() => self.of_session(name)?,
            None => self.polymorphic(name, arguments)?,
        };
        result.ok_or(missing)
    }

    fn of_family(&mut self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        let families = [
            Self::array_function,
            Self::catalog_function,
            Self::json_function,
            Self::math_function,
            Self::pattern_function,
            Self::setting_function,
            Self::text_function,
            Self::time_function,
        ];
        families.into_iter().find_map(|family| family(self, name, arguments).transpose()).transpose()
    }

    fn volatile(&mut self, function: VolatileFunction, ty: Type) -> Typed {
        self.is_volatile = true;
        Typed::new(Call::new(Function::Volatile(function), Vec::new(), ty.clone()).with(Vec::new()), ty)
    }

    fn of_session(&mut self, name: &str) -> Result<Option<Typed>> {
        let context = self.context;
        Ok(Some(match name {
            "now" | "current_timestamp" | "transaction_timestamp" => self.now_as(&Type::Timestamptz)?,
            "localtimestamp" => self.now_as(&Type::Timestamp)?,
            "localtime" => self.now_as(&Type::Time)?,
            "current_date" => self.now_as(&Type::Date)?,
            "random" => self.volatile(VolatileFunction::Random, Type::Float8),
            "clock_timestamp" => self.volatile(VolatileFunction::ClockTimestamp, Type::Timestamptz),
            "gen_random_uuid" => self.volatile(VolatileFunction::RandomUuid, Type::Uuid),
            "current_user" | "session_user" | "current_role" | "user" => Typed::text(context.user),
            "current_database" | "current_catalog" => Typed::text(context.search_path.catalog),
            "current_schema" => {
                context.search_path.namespaces.first().map_or(Typed::null(Type::Text)?, |name| Typed::text(name))
            }
            "version" => {
                Typed::text(&format!("PostgreSQL {POSTGRES_VERSION} (icepilot {})", env!("CARGO_PKG_VERSION")))
            }
            "pi" => Typed::new(lit(std::f64::consts::PI), Type::Float8),
            _ => return Ok(None),
        }))
    }

    fn polymorphic(&mut self, name: &str, mut arguments: Vec<Typed>) -> Result<Option<Typed>> {
        Ok(Some(match (name, &mut arguments[..]) {
            ("coalesce", [_]) => arguments.remove(0),
            ("coalesce", _) => {
                let (values, ty) = self.unify(arguments, "COALESCE")?;
                // DataFusion evaluates each as a condition and as a result.
                values
                    .iter()
                    .filter(|value| !value.expr.is_volatile())
                    .try_for_each(|value| self.copy(value).map(drop))?;
                Typed::call(Function::Coalesce, values, ty)
            }
            ("greatest" | "least", values) if values.iter().all(|value| !value.ty.is_nested()) => {
                let (values, ty) = self.unify(arguments, &name.to_uppercase())?;
                let values: Vec<_> = values.into_iter().map(|value| self.groupable(value)).collect::<Result<_>>()?;
                Typed::call(if name == "least" { Function::Least } else { Function::Greatest }, values, ty)
            }
            ("nullif", [value, other]) => {
                let value = self.resolve(value.clone(), &other.ty)?;
                // The result has the type in which the left side is compared.
                let value = match (&value.ty, &other.ty) {
                    (ty, other) if ty.is_number() && !ty.is_float() && other.is_float() => {
                        self.cast(value, &Type::Float8)?
                    }
                    (ty, Type::Numeric(_)) if ty.is_integer() => self.cast_to_target(value, Target::AnyNumeric)?,
                    _ => value,
                };
                let again = self.copy(&value)?;
                Typed::case(
                    [(self.compare(again, Operator::Eq, other.clone())?, Typed::null(value.ty.clone())?)],
                    value,
                )
            }
            ("concat", _) => {
                let mut whole = Typed::text("");
                for part in arguments {
                    whole = self.nested(|binder| binder.append(whole, part))?;
                }
                whole
            }
            ("mod", [_, _]) => return self.calculate(Function::Modulo, arguments.remove(0), arguments.remove(0)),
            ("row", _) => self.construct(Constructor::Row, arguments)?,
            ("map", [_, _]) => self.construct(Constructor::Map, arguments)?,
            ("map_keys", [map]) if let Type::Map(key, _) = map.ty.clone() => {
                Typed::call(Function::MapKeys, arguments, Type::Array(key))
            }
            ("map_values", [map]) if let Type::Map(_, value) = map.ty.clone() => {
                Typed::call(Function::MapValues, arguments, Type::Array(value))
            }
            ("cardinality", [Typed { ty: Type::Array(_) | Type::Map(..), .. }]) => {
                Typed::call(Function::Cardinality, arguments, Type::Int4)
            }
            ("array_length", [array @ Typed { ty: Type::Array(_), .. }, dimension])
                if self.constant_or(dimension.clone(), Typed::integer(1))?.as_integer() == Some(1) =>
            {
                self.function(
                    "nullif",
                    vec![Typed::call(Function::Cardinality, [array.clone()], Type::Int4), Typed::integer(0)],
                )?
            }
            ("date", [value]) => self.cast(value.clone(), &Type::Date)?,
            ("timezone", [zone, value]) => {
                let zone = self.zone_named(zone.clone())?;
                self.at_time_zone(value.clone(), &zone)?
            }
            ("date_trunc" | "date_part", [unit, value]) => {
                let unit = self.constant_or(unit.clone(), Typed::text("hour"))?;
                let unit = unit
                    .as_text()
                    .ok_or_else(|| unsupported(format_args!("{name} with a unit that is not a constant")))?;
                match (name, &value.ty) {
                    ("date_trunc", Type::Date | Type::Timestamp | Type::Timestamptz) => {
                        self.date_trunc(unit, value.clone(), self.context.zone)?
                    }
                    ("date_trunc", _) => return Ok(None),
                    (_, ty) => {
                        let value =
                            if *ty == Type::Date { self.cast(value.clone(), &Type::Timestamp)? } else { value.clone() };
                        let part = self.extract(unit, value)?;
                        self.cast(part, &Type::Float8)?
                    }
                }
            }
            _ => return self.mathematical(name, arguments),
        }))
    }

    fn mathematical(&mut self, name: &str, arguments: Vec<Typed>) -> Result<Option<Typed>> {
        let rounding = if name == "round" { Function::Round } else { Function::Trunc };
        let mut resolved = Vec::new();
        for (position, argument) in arguments.into_iter().enumerate() {
            let is_decimals = position == 1 && matches!(name, "round" | "trunc");
            match self.resolve(argument, if is_decimals { &Type::Int4 } else { &Type::Float8 }) {
                Ok(argument) if argument.ty.is_number() => resolved.push(argument),
                _ => return Ok(None),
            }
        }
        let first = resolved[0].clone();
        Ok(Some(match (name, &resolved[1..]) {
            ("abs", []) => Typed::call(Function::Abs, resolved, first.ty),
            ("sign", []) => self.sign(first)?,
            ("round" | "trunc", []) => self.whole(rounding, first)?,
            ("round" | "trunc", [decimals]) if !first.ty.is_float() && decimals.ty.is_integer() => {
                self.with_decimals(rounding, first, decimals)?
            }
            ("ceil" | "ceiling", []) => self.whole(Function::Ceil, first)?,
            ("floor", []) => self.whole(Function::Floor, first)?,
            ("sqrt", []) => self.transcendental(Function::Sqrt, resolved)?,
            ("ln", []) => self.transcendental(Function::Ln, resolved)?,
            ("log" | "log10", []) => self.transcendental(Function::Log, resolved)?,
            ("exp", []) => self.transcendental(Function::Exp, resolved)?,
            ("power" | "pow", [_]) => self.transcendental(Function::Power, resolved)?,
            _ => return Ok(None),
        }))
    }

    /// One step of `concat`, which skips NULLs.
    fn append(&mut self, whole: Typed, part: Typed) -> Result<Typed> {
        let text = self.printed(part)?;
        let text = self.function("coalesce", vec![text, Typed::text("")])?;
        self.concatenate(whole, text)
    }
}

/// What stands between a call's parentheses.
pub(super) struct Arguments<'a> {
    pub values: Vec<&'a ast::Expr>,
    pub star: bool,
    pub distinct: bool,
    pub order_by: &'a [ast::OrderByExpr],
}

impl<'a> Arguments<'a> {
    pub fn of(call: &'a ast::Function) -> Result<Self> {
        use ast::FunctionArgumentClause as Inner;
        let mut arguments = Self { values: Vec::new(), star: false, distinct: false, order_by: &[] };
        let list = match &call.args {
            ast::FunctionArguments::None => return Ok(arguments),
            ast::FunctionArguments::Subquery(_) => return Err(unsupported(call)),
            ast::FunctionArguments::List(list) => list,
        };
        arguments.distinct = list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
        for argument in &list.args {
            match argument {
                ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(value)) => arguments.values.push(value),
                ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Wildcard) if list.args.len() == 1 => {
                    arguments.star = true
                }
                _ => return Err(unsupported(call)),
            }
        }
        match &list.clauses[..] {
            [] | [Inner::Separator(_)] => {}
            [Inner::OrderBy(keys)] | [Inner::OrderBy(keys), Inner::Separator(_)] => arguments.order_by = keys,
            _ => return Err(unsupported(call)),
        }
        Ok(arguments)
    }
}

/// With its schema, unless that is `pg_catalog`.
pub(super) fn function_name(name: &ast::ObjectName) -> String {
    match &name_parts(name)[..] {
        [schema, name] if schema == PG_CATALOG => name.clone(),
        parts => parts.join("."),
    }
}

pub(super) fn no_function(name: &str, arguments: &[Typed]) -> QueryError {
    let types: Vec<_> = arguments.iter().map(Typed::type_name).collect();
    let error = SqlState::UndefinedFunction.error(format!("function {name}({}) does not exist", types.join(", ")));
    error.with_hint("icepilot has no function of this name for these argument types.")
}
