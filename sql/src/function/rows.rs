//! Kernels that compute each row of a batch by itself.

use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, PrimitiveArray, StringBuilder};
use arrow::datatypes::Int32Type;
use icepilot_types::{QueryError, SqlState, Type, list_array};

pub(super) type Values = Result<ArrayRef, QueryError>;
/// `None` is NULL.
pub(super) type Value<T> = Result<Option<T>, QueryError>;

/// What a function may add to one value.
pub(super) const MAX_GROWTH_BYTES: usize = 200_000;

#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    arguments: &'a [ArrayRef],
    pub index: usize,
}

impl<'a> Row<'a> {
    pub fn text(self, argument: usize) -> &'a str {
        self.arguments[argument].as_string::<i32>().value(self.index)
    }

    /// `None` if the argument is NULL or wasn't given.
    pub fn optional_text(self, argument: usize) -> Option<&'a str> {
        self.is_given(argument).then(|| self.text(argument))
    }

    /// The text arguments from `first` on.
    pub fn texts_from(self, first: usize) -> impl Iterator<Item = Option<&'a str>> {
        (first..self.arguments.len()).map(move |argument| self.optional_text(argument))
    }

    pub fn bytes(self, argument: usize) -> &'a [u8] {
        self.arguments[argument].as_binary::<i32>().value(self.index)
    }

    pub fn integer(self, argument: usize) -> i32 {
        self.get::<Int32Type>(argument)
    }

    pub fn get<T: ArrowPrimitiveType>(self, argument: usize) -> T::Native {
        self.arguments[argument].as_primitive::<T>().value(self.index)
    }

    pub fn is_given(self, argument: usize) -> bool {
        self.arguments.get(argument).is_some_and(|values| values.is_valid(self.index))
    }
}

/// A batch of arguments, whose result is NULL wherever one of the first `required` is.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    arguments: &'a [ArrayRef],
    required: usize,
}

impl<'a> Rows<'a> {
    pub fn strict(arguments: &'a [ArrayRef]) -> Self {
        Self::requiring(arguments.len(), arguments)
    }

    pub fn requiring(required: usize, arguments: &'a [ArrayRef]) -> Self {
        Self { arguments, required }
    }

    pub fn map<T>(self, mut compute: impl FnMut(Row<'a>) -> Value<T>) -> impl Iterator<Item = Value<T>> {
        (0..self.arguments[0].len()).map(move |index| {
            let row = Row { arguments: self.arguments, index };
            if (0..self.required).all(|argument| row.is_given(argument)) { compute(row) } else { Ok(None) }
        })
    }

    pub fn texts<T: AsRef<str>>(self, compute: impl FnMut(Row<'a>) -> Value<T>) -> Values {
        let mut texts = StringBuilder::new();
        self.map(compute).try_for_each(|text| append(&mut texts, text?))?;
        Ok(Arc::new(texts.finish()))
    }

    pub fn text_arrays(self, compute: impl FnMut(Row<'a>) -> Value<Vec<Option<&'a str>>>) -> Values {
        let (mut lengths, mut texts) = (Vec::new(), StringBuilder::new());
        for elements in self.map(compute) {
            let elements = elements?;
            lengths.push(elements.as_ref().map(Vec::len));
            elements.into_iter().flatten().try_for_each(|element| append(&mut texts, element))?;
        }
        list_array(lengths.into_iter(), Arc::new(texts.finish()))
    }

    pub fn booleans(self, compute: impl FnMut(Row<'a>) -> Value<bool>) -> Values {
        Ok(Arc::new(BooleanArray::from(self.map(compute).collect::<Result<Vec<_>, _>>()?)))
    }

    pub fn primitives<T: ArrowPrimitiveType>(
        self,
        ty: &Type,
        compute: impl FnMut(Row<'a>) -> Value<T::Native>,
    ) -> Values {
        let mut values = PrimitiveArray::<T>::builder(self.arguments[0].len()).with_data_type(ty.to_arrow());
        for value in self.map(compute) {
            values.append_option(value?);
        }
        Ok(Arc::new(values.finish()))
    }

    pub fn integers(self, compute: impl FnMut(Row<'a>) -> Value<i32>) -> Values {
        self.primitives::<Int32Type>(&Type::Int4, compute)
    }
}

pub(super) fn check_growth(function: &str, added_bytes: usize) -> Result<(), QueryError> {
    if added_bytes > MAX_GROWTH_BYTES {
        return Err(
            SqlState::ProgramLimitExceeded.error(format!("{function} cannot add over {MAX_GROWTH_BYTES} bytes"))
        );
    }
    Ok(())
}

fn append(texts: &mut StringBuilder, text: Option<impl AsRef<str>>) -> Result<(), QueryError> {
    let bytes = texts.values_slice().len() + text.as_ref().map_or(0, |text| text.as_ref().len());
    if i32::try_from(bytes).is_err() {
        return Err(SqlState::ProgramLimitExceeded.error("a batch of text is over 2 GiB"));
    }
    texts.append_option(text);
    Ok(())
}
