//! Seeded rows, and rows as text that can be compared.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::Int32Type;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

/// Files in which `id` rises from one to the next, while `device` and `site` are in random order.
pub fn readings(files: std::ops::Range<i64>, rows_per_file: i64) -> Vec<RecordBatch> {
    let file = |number: i64| {
        let mut random = StdRng::seed_from_u64(number as u64);
        let ids = number * rows_per_file..(number + 1) * rows_per_file;
        let mut column = || Arc::new(Int64Array::from_iter_values(ids.clone().map(|_| random.random_range(0..5_000))));
        batch([("device", column()), ("site", column()), ("id", Arc::new(Int64Array::from_iter_values(ids)))])
    };
    files.map(file).collect()
}

/// Rows of the values that writers and bounds get wrong. Each column draws on a few of them, so that files differ.
pub fn awkward(random: &mut StdRng, rows: usize) -> RecordBatch {
    fn draw<T: Clone>(random: &mut StdRng, rows: usize, values: &[T]) -> Vec<Option<T>> {
        let values: Vec<_> = values.iter().cloned().map(Some).chain([None]).collect();
        let count = random.random_range(1..=3);
        let few: Vec<_> = values.choose_multiple(random, count).cloned().collect();
        (0..rows).map(|_| few.choose(random).unwrap().clone()).collect()
    }
    let decimals = |random: &mut StdRng, precision: u8| {
        let largest = 10i128.pow(precision.into()) - 1;
        let values = Decimal128Array::from(draw(random, rows, &[-largest, -129, -1, 0, 128, largest]));
        Arc::new(values.with_precision_and_scale(precision, 2).unwrap())
    };
    let doubles = [f64::NAN, -f64::NAN, f64::NEG_INFINITY, -2.5, -0.0, 0.0, 5.0, f64::INFINITY];
    let lists = [vec![], vec![None], vec![Some(1), None, Some(-1)]];
    let times = TimestampMicrosecondArray::from(draw(random, rows, &[-1, 0, 1_700_000_000_000_000]));
    batch([
        ("long", Arc::new(Int64Array::from(draw(random, rows, &[i64::MIN, -1, 0, 5, 7, i64::MAX])))),
        ("double", Arc::new(Float64Array::from(draw(random, rows, &doubles)))),
        ("text", Arc::new(StringArray::from(draw(random, rows, &awkward_strings())))),
        ("narrow", decimals(random, 7)),
        ("middle", decimals(random, 18)),
        ("wide", decimals(random, 38)),
        ("time", Arc::new(times.with_timezone("UTC"))),
        ("flag", Arc::new(BooleanArray::from(draw(random, rows, &[false, true])))),
        ("bytes", Arc::new(BinaryArray::from_iter(draw(random, rows, &[vec![], vec![7; 99], vec![255; 99]])))),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(draw(random, rows, &lists)))),
    ])
}

/// Some are alike for longer than Iceberg's bounds keep, or than Parquet's do.
fn awkward_strings() -> Vec<String> {
    let long = |letter: &str, times, end| letter.repeat(times) + end;
    let ends = ["a", "z"].into_iter().flat_map(|end| [long("m", 16, end), long("李", 100, end)]);
    ends.chain([String::new(), "m".into(), long("\u{10FFFF}", 40, "")]).collect()
}

pub fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true))).unwrap()
}

pub fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let mut lines = Vec::new();
    for batch in batches {
        let columns: Vec<_> = batch.columns().iter().map(|c| ArrayFormatter::try_new(c, &options).unwrap()).collect();
        let line = |row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join("|");
        lines.extend((0..batch.num_rows()).map(line));
    }
    lines
}

pub fn sorted_lines(batches: &[RecordBatch]) -> Vec<String> {
    let mut lines = lines(batches);
    lines.sort_unstable();
    lines
}
