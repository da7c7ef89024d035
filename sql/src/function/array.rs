//! Searching, joining and cutting arrays. Those that compare take elements whose bits decide equality.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, make_comparator};
use arrow::compute::{SortOptions, interleave};
use datafusion::logical_expr::Operator;
use icepilot_types::list_array;

use super::rows::{Row, Rows, Values, check_growth};
use crate::error::ForClient;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ArrayFunction {
    /// `a @> b`. A NULL element is in no array.
    Contains,
    Overlaps,
    /// Takes a NULL array as empty, unless both are.
    Concat,
    /// Between two positions, both included.
    Slice,
    /// `array_to_string` of texts.
    Join,
    /// `string_to_array`
    Split,
    /// Of an array and a value. Like `Remove`, it finds NULLs too.
    Position,
    Remove,
    /// Of an array and a value: `value operator ANY (array)`, for one of the six comparisons.
    Any(Operator),
}

pub(super) fn evaluate(function: ArrayFunction, arguments: &[ArrayRef]) -> Values {
    use ArrayFunction as F;
    let (strict, of_first) = (Rows::strict(arguments), Rows::requiring(1, arguments));
    // Of an argument that is no array, the values themselves.
    let elements =
        |argument: usize| arguments[argument].as_list_opt::<i32>().map_or(&arguments[argument], |lists| lists.values());
    let span = |row: Row, argument: usize| -> Range<usize> {
        let offsets = arguments[argument].as_list::<i32>().value_offsets();
        if row.is_given(argument) { offsets[row.index] as usize..offsets[row.index + 1] as usize } else { 0..0 }
    };
    let comparator = || make_comparator(elements(0), elements(1), SortOptions::default()).for_client();
    let of_first_array = |index| (0, index);
    match function {
        F::Contains | F::Overlaps => {
            let compare = comparator()?;
            strict.booleans(|row| {
                let is_found =
                    |wanted| elements(1).is_valid(wanted) && span(row, 0).any(|at| compare(at, wanted).is_eq());
                Ok(Some(if function == F::Contains { span(row, 1).all(is_found) } else { span(row, 1).any(is_found) }))
            })
        }
        F::Concat => gather(Rows::requiring(0, arguments), &[elements(0), elements(1)], |row| {
            let both = span(row, 0).map(of_first_array).chain(span(row, 1).map(|index| (1, index)));
            (row.is_given(0) || row.is_given(1)).then(|| both.collect())
        }),
        F::Slice => gather(strict, &[elements(0)], |row| {
            let (skipped, last) = (row.integer(1).max(1) as usize - 1, row.integer(2).max(0) as usize);
            Some(span(row, 0).take(last).skip(skipped).map(of_first_array).collect())
        }),
        F::Remove => {
            let compare = comparator()?;
            gather(of_first, &[elements(0)], |row| {
                Some(span(row, 0).filter(|&at| compare(at, row.index).is_ne()).map(of_first_array).collect())
            })
        }
        F::Position => {
            let compare = comparator()?;
            of_first
                .integers(|row| Ok(span(row, 0).position(|at| compare(at, row.index).is_eq()).map(|at| at as i32 + 1)))
        }
        F::Any(operator) => {
            let compare = comparator()?;
            of_first.booleans(|row| {
                let is_known = |at| row.is_given(1) && elements(0).is_valid(at);
                let is_found = span(row, 0).any(|at| is_known(at) && holds(operator, compare(at, row.index).reverse()));
                Ok((is_found || span(row, 0).all(is_known)).then_some(is_found))
            })
        }
        F::Join => {
            let texts = elements(0).as_string::<i32>();
            Rows::requiring(2, arguments).texts(|row| {
                let filler = row.optional_text(2);
                check_growth("array_to_string", span(row, 0).len() * (row.text(1).len() + filler.map_or(0, str::len)))?;
                let parts = span(row, 0).filter_map(|at| texts.is_valid(at).then(|| texts.value(at)).or(filler));
                Ok(Some(parts.collect::<Vec<_>>().join(row.text(1))))
            })
        }
        F::Split => of_first.text_arrays(|row| {
            let parts: Vec<_> = match (row.text(0), row.optional_text(1)) {
                ("", _) => Vec::new(),
                (text, None) => text.split_inclusive(|_: char| true).collect(),
                (text, Some("")) => vec![text],
                (text, Some(delimiter)) => text.split(delimiter).collect(),
            };
            Ok(Some(parts.into_iter().map(Some).map(|part| part.filter(|_| part != row.optional_text(2))).collect()))
        }),
    }
}

/// Arrays of the elements that `choose` names by their source and their index in it.
fn gather(rows: Rows, sources: &[&ArrayRef], choose: impl Fn(Row) -> Option<Vec<(usize, usize)>>) -> Values {
    let chosen: Vec<_> = rows.map(|row| Ok(choose(row))).collect::<Result<_, _>>()?;
    let sources: Vec<&dyn Array> = sources.iter().map(|source| source.as_ref()).collect();
    let elements =
        interleave(&sources, &chosen.iter().flatten().flatten().copied().collect::<Vec<_>>()).for_client()?;
    list_array(chosen.iter().map(|indexes| indexes.as_ref().map(Vec::len)), elements)
}

fn holds(operator: Operator, order: std::cmp::Ordering) -> bool {
    match operator {
        Operator::Lt => order.is_lt(),
        Operator::LtEq => order.is_le(),
        Operator::Gt => order.is_gt(),
        Operator::GtEq => order.is_ge(),
        Operator::NotEq => order.is_ne(),
        _ => order.is_eq(),
    }
}
