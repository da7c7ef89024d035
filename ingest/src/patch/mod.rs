//! A patch: a few operations from a closed set. Each is a function of the record alone, and invents no value.

mod reading;
mod shadow;

use std::fmt;

use icepilot_store::{Cause, StoredPatch};
use serde::{Deserialize, Serialize};

use crate::drift::{Drift, Shifted};
use crate::json::{EACH, Json, MAX_DEPTH, Path};
use crate::schema::{Schema, Shape};
pub(crate) use reading::{FieldType, Money, Reading};
pub use shadow::{Check, Shadow};

const MAX_OPERATIONS: usize = 200;
const MAX_EXPONENT: i8 = 18;
const MAX_FIELDS: usize = 1000;

pub type Patch = StoredPatch<Plan>;

/// It is stored as JSON, so a field may be added with a default, and none may change its meaning.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub operations: Vec<Operation>,
    /// Why a person must look at it.
    pub doubts: Vec<String>,
    pub shadow: Shadow,
    pub(crate) drift: Drift,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
pub enum Operation {
    AddField {
        path: Path,
        r#type: FieldType,
    },
    /// To a place that is free, within the same list if it is in one.
    Move {
        from: Path,
        to: Path,
    },
    Convert {
        path: Path,
        from: Reading,
    },
    /// From text such as `$1,450.00`, with none but these currency signs. Only an amount with a sign says that it is not in cents.
    ConvertMoney {
        path: Path,
        symbols: String,
        to_cents: bool,
    },
    /// By a power of ten. It takes only a value that the same patch has moved or converted, or that was held as the
    /// opposite shift, since the others are in the old unit.
    Scale {
        path: Path,
        exponent: i8,
        /// Also those that were held as perhaps that shift, and would be plausible in either unit.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        if_unsure: bool,
    },
    /// Lets in what is held as that shift, until its undo window ends.
    Accept {
        path: Path,
        exponent: i8,
    },
}

impl Plan {
    pub fn summary(&self) -> String {
        Vec::from_iter(self.operations.iter().map(Operation::to_string)).join(", ")
    }

    /// The gravest last.
    pub fn causes(&self) -> Vec<Cause> {
        use Cause::*;
        let has = |cause: &Cause| self.operations.iter().any(|operation| operation.cause() == *cause);
        [FieldAdded, FieldRetyped, FieldRenamed, FieldMoved, UnitChanged].into_iter().filter(has).collect()
    }

    /// As a contract's `healing` names them.
    pub fn kinds(&self) -> Vec<&'static str> {
        let kind = |cause| match cause {
            Cause::FieldAdded => "additive",
            Cause::FieldRetyped => "type",
            Cause::FieldRenamed => "rename",
            Cause::FieldMoved => "hierarchy",
            _ => "semantic",
        };
        self.causes().into_iter().map(kind).collect()
    }
}

/// Says whether the operations bore on the record.
pub(crate) fn reshape(operations: &[Operation], record: &mut Json) -> bool {
    let mut changed: Vec<&Path> = Vec::new();
    for operation in operations {
        let path = operation.path();
        let has_changed = match operation {
            Operation::AddField { .. } => !record.all_at(&path.0).is_empty(),
            Operation::Move { from, to } => {
                let ((list, from), (_, to)) = (from.split_at_list(), to.split_at_list());
                record.change_at(list, &|holder| {
                    let mut next = holder.clone();
                    let is_moved = next.take(from).is_some_and(|value| next.put(to, value));
                    is_moved.then(|| *holder = next).is_some()
                })
            }
            Operation::Convert { from, .. } => replace(record, path, |value| from.read(value)),
            Operation::ConvertMoney { symbols, to_cents, .. } => replace(record, path, |value| {
                let money =
                    Money::of(value).filter(|it| it.symbol.map_or(!to_cents, |symbol| symbols.contains(symbol)))?;
                money.amount.times_ten_to(if *to_cents { 2 } else { 0 }).map(Json::number)
            }),
            Operation::Scale { exponent, .. } => changed.contains(&path) && scale(record, path, *exponent),
            Operation::Accept { .. } => false,
        };
        changed.extend(has_changed.then_some(path));
    }
    !changed.is_empty()
}

/// For a record that was held as shifted. Says whether it may go on.
pub(crate) fn release(
    operations: &[Operation],
    record: &mut Json,
    Shifted { path: field, by: shift, is_sure }: Shifted,
    may_accept: impl FnOnce() -> bool,
) -> bool {
    // A scale that follows a move or a conversion is about that form of the field alone.
    match Vec::from_iter(operations.iter().filter(|operation| operation.path() == field))[..] {
        [Operation::Scale { exponent, if_unsure, .. }, ..] => {
            *exponent == -shift && (is_sure || *if_unsure) && scale(record, field, *exponent)
        }
        [.., Operation::Accept { exponent, .. }] => *exponent == shift && may_accept(),
        _ => false,
    }
}

/// Whether they make sense for records of that schema.
pub(crate) fn check(operations: &[Operation], schema: &Schema) -> Result<(), String> {
    if !(1..=MAX_OPERATIONS).contains(&operations.len()) {
        return Err(format!("a patch has from 1 to {MAX_OPERATIONS} operations"));
    }
    let mut schema = schema.clone();
    for operation in operations {
        let (shape, path) = (Shape::of(&schema), operation.path());
        let (found, is_number) = (shape.at(&path.0), shape.at(&path.0).is_some_and(Shape::is_numeric));
        let problem = match operation {
            _ if path.0.len() > MAX_DEPTH || path.0.contains(&String::new()) => {
                "its path is too deep, or has an empty name"
            }
            Operation::AddField { r#type, .. } => {
                let fields = shape.all_fields(&Path::default());
                let holder = (0..path.0.len()).rev().find_map(|at| Some((shape.at(&path.0[..at])?, &path.0[at..])));
                schema.declare(&path.0, &r#type.schema());
                match holder {
                    _ if fields.iter().any(|it| it.0.to_string().eq_ignore_ascii_case(&path.to_string())) => {
                        "it is declared already"
                    }
                    _ if fields.len() >= MAX_FIELDS => "the table has too many fields",
                    Some((Shape::Struct(_), rest)) if !rest.iter().any(|name| name == EACH) => continue,
                    _ => "only an object can have a field",
                }
            }
            _ if found.is_none() => "the contract has no such field",
            Operation::Move { from, to } if from == to || from.split_at_list().0 != to.split_at_list().0 => {
                "it must go to another place within the same list"
            }
            Operation::Scale { exponent, .. } | Operation::Accept { exponent, .. }
                if *exponent == 0 || !(-MAX_EXPONENT..=MAX_EXPONENT).contains(exponent) =>
            {
                "its exponent is zero, or beyond 18"
            }
            Operation::Scale { .. } | Operation::Accept { .. } | Operation::ConvertMoney { .. } if !is_number => {
                "the field is no number"
            }
            _ => continue,
        };
        return Err(format!("can't {operation}: {problem}"));
    }
    Ok(())
}

impl Operation {
    /// The field that it fills.
    pub(crate) fn path(&self) -> &Path {
        match self {
            Self::Move { to: path, .. }
            | Self::AddField { path, .. }
            | Self::Convert { path, .. }
            | Self::ConvertMoney { path, .. }
            | Self::Scale { path, .. }
            | Self::Accept { path, .. } => path,
        }
    }

    fn cause(&self) -> Cause {
        match self {
            Self::AddField { .. } => Cause::FieldAdded,
            Self::Move { from, to } if from.parent() == to.parent() => Cause::FieldRenamed,
            Self::Move { .. } => Cause::FieldMoved,
            Self::Convert { .. } | Self::ConvertMoney { .. } => Cause::FieldRetyped,
            Self::Scale { .. } | Self::Accept { .. } => Cause::UnitChanged,
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AddField { path, r#type } => write!(f, "add {path} as {type}"),
            Self::Move { from, to } => write!(f, "move {from} to {to}"),
            Self::Convert { path, from } => write!(f, "convert {path} from {from}"),
            Self::ConvertMoney { path, to_cents: true, .. } => write!(f, "convert {path} from money to cents"),
            Self::ConvertMoney { path, .. } => write!(f, "convert {path} from money"),
            Self::Scale { path, exponent, if_unsure } => {
                let rest = if *if_unsure { " even where its unit is unsure" } else { "" };
                write!(f, "scale {path} by {}{rest}", 10_f64.powi((*exponent).into()))
            }
            Self::Accept { path, .. } => write!(f, "accept the new size of {path}"),
        }
    }
}

fn scale(record: &mut Json, path: &Path, exponent: i8) -> bool {
    replace(record, path, |value| value.as_exact()?.times_ten_to(exponent).map(Json::number))
}

fn replace(record: &mut Json, path: &Path, read: impl Fn(&Json) -> Option<Json<'static>>) -> bool {
    record.change_at(&path.0, &|value| read(value).map(|new| *value = new).is_some())
}
