use std::io::Write;

use ::parquet::arrow::ArrowWriter;
use ::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use arrow::array::{ArrayRef, Int64Array, StringArray, TimestampNanosecondArray};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use clap::Parser;
use tempfile::TempDir;

use super::*;
use crate::cli::Command;

struct Fixture(TempDir);

impl Fixture {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Imports the files, named `1`, `2` and so on, and gives the table as `columns: row; row`, or else the error.
    async fn import(&self, files: &[&[u8]], flags: &str) -> String {
        let folder = self.0.path();
        let mut arguments = vec!["icepilot".to_owned(), "import".into(), "shop.t".into()];
        for (number, contents) in (1..).zip(files) {
            let path = folder.join(format!("{number}"));
            std::fs::write(&path, contents).unwrap();
            arguments.push(path.display().to_string());
        }
        arguments.extend(flags.split_whitespace().map(String::from));
        let Command::Import { request, .. } = Command::parse_from(arguments) else { unreachable!() };
        let lake = catalogs::open(&Config::load(None, Some(folder)).unwrap()).await.unwrap();
        let name = TableName::new("lake", "shop", "t");
        let snapshot = async || lake.latest(&name).await.unwrap().map(|table| table.snapshot_id());
        let before = snapshot().await;
        let outcome = async {
            load(&lake, &name, source::survey(&request.files, &request.csv)?, None, std::future::pending()).await
        };
        match outcome.await {
            Ok(_) => show(&lake.table(&name).await.unwrap()),
            Err(error) => {
                assert_eq!(snapshot().await, before, "a failed import committed something");
                report::one_line(&error).replace(&format!("{}/", folder.display()), "")
            }
        }
    }
}

fn show(table: &Table) -> String {
    let mut rows = Vec::new();
    for file in table.data_files() {
        let file = std::fs::File::open(icepilot_lake::local_path(file.location()).unwrap()).unwrap();
        for batch in ParquetRecordBatchReaderBuilder::try_new(file).unwrap().build().unwrap() {
            let (batch, options) = (batch.unwrap(), FormatOptions::new().with_null("∅"));
            for row in 0..batch.num_rows() {
                let cell =
                    |values: &ArrayRef| ArrayFormatter::try_new(values, &options).unwrap().value(row).to_string();
                rows.push(batch.columns().iter().map(cell).collect::<Vec<_>>().join("|"));
            }
        }
    }
    format!("{}: {}", columns::describe(table.schema()), rows.join("; "))
}

fn parquet(name: &str, values: impl arrow::array::Array + 'static) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter([(name, Arc::new(values) as ArrayRef)]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn every_way_of_saving_a_file_gives_the_same_table() {
    let plain = "id,name,price\n1,Zoë,1.50\n2,Al,-2000.25\n";
    let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<_>>();
    let variants: [Vec<u8>; 15] = [
        plain.into(),
        format!("\u{feff}{}", plain.replace('\n', "\r\n")).into(),
        plain.replace('\n', "\r").into(),
        plain.replace('\n', ",\n").into(),
        plain.replace(',', "\t").trim_end().into(),
        utf16(&format!("\u{feff}{plain}"), u16::to_be_bytes),
        utf16(plain, u16::to_le_bytes),
        encoding_rs::WINDOWS_1252.encode(plain).0.into(),
        gzip(plain),
        "id;name;price\n1;Zoë;1,50\n2;Al;-2.000,25\n".into(),
        "sep=|\nid|name|price\n1|Zoë|1.50\n2|Al|(2,000.25)\n".into(),
        " id , name , price\n\n 1 , \"Zoë\" , 1.50 \n,,\n2,Al,\"-2,000.25\"\n  \n".into(),
        format!("Sales report,,\nExported:,today\n\n{plain}").into(),
        format!("# made by a, b, c, d\n{plain}").into(),
        "id,name,price\n---,---,---\n1,Zoë,1.5\n2,Al,2000.25-\n".into(),
    ];
    for contents in variants {
        let expected = "id bigint, name text, price numeric(18,2): 1|Zoë|1.50; 2|Al|-2000.25";
        assert_eq!(Fixture::new().import(&[&contents], "").await, expected, "{}", String::from_utf8_lossy(&contents));
    }
}

#[tokio::test]
async fn types_come_from_every_row_and_lose_nothing() {
    for (text, flags, expected) in [
        ("a\n1\n007", "", "a text: 1; 007"),
        ("a\n+4915112345678", "", "a text: +4915112345678"),
        ("a\n1\n99999999999999999999", "", "a numeric(38,0): 1; 99999999999999999999"),
        ("a\n1\n2.5e-3\nNaN", "", "a double precision: 1.0; 0.0025; NaN"),
        ("a\n0.30000000000000004", "", "a double precision: 0.30000000000000004"),
        ("a\n9007199254740993\n1e-3", "", "a text: 9007199254740993; 1e-3"),
        ("a,b\nTRUE,NA\nNA,x", "", "a boolean, b text: true|NA; ∅|x"),
        ("a,b\n\"\",z\n\"x\n\"\"y\"\"\",?", "--null ?", "a text, b text: |z; x\n\"y\"|∅"),
        ("a\n01/02/2024\n13/02/2024", "", "a date: 2024-02-01; 2024-02-13"),
        ("a,b\n01/02/2024,02/13/2024", "", "a date, b date: 2024-01-02|2024-02-13"),
        ("a\n01/02/2024", "--date-order dmy", "a date: 2024-02-01"),
        ("a\n01.02.2024\n3 Feb 2024\n\"Feb 4, 2024\"", "", "a date: 2024-02-01; 2024-02-03; 2024-02-04"),
        ("a\n2024-01-02\n2024-01-02 1:04 PM", "", "a timestamp: 2024-01-02T00:00:00; 2024-01-02T13:04:00"),
        ("a\n2024-01-02T03:04:05.5+0530", "", "a timestamptz: 2024-01-01T21:34:05.500Z"),
        ("a\n2024-07-01 12:00", "--time-zone Europe/Paris", "a timestamptz: 2024-07-01T10:00:00Z"),
        ("a,b\n1.234,x", "", "a numeric(18,3), b text: 1.234|x"),
        ("a;b\n1.234;0,5", "", "a bigint, b numeric(18,1): 1234|0.5"),
        ("a;b\n1.234;x", "--decimal comma", "a bigint, b text: 1234|x"),
        ("a\n1.10", "--text a", "a text: 1.10"),
        ("1,2\n3,4\nTotal,6", "--no-header --skip-footer 1", "column_1 bigint, column_2 bigint: 1|2; 3|4"),
        ("Order ID,b\n", "", "\"Order ID\" text, b text: "),
    ] {
        assert_eq!(Fixture::new().import(&[text.as_bytes()], flags).await, expected, "{text}");
    }
}

#[tokio::test]
async fn problems_name_the_file_the_line_and_the_cause() {
    let (zipped, whole) = (gzip("a\n1\n2\n"), parquet("a", Int64Array::from(vec![1])));
    let nanos = parquet("a", TimestampNanosecondArray::from(vec![1000, 1001]));
    let cases: [(&[u8], &str); 14] = [
        (b"", "1: the file is empty"),
        (b"a\n2024-01-01\n01/02/2024", "1:3: \"01/02/2024\" in column \"a\" could start with the day or the month"),
        (b"a;b\n1.234;x", "1:2: \"1.234\" in column \"a\" could hold a fraction or thousands; pass --decimal"),
        (b"a,b\r\n\"x\r\ny\",1\r\n\r\n2", "1:5: the row has 1 cell, but line 1 has 2"),
        (b"a,b\n1,2\n1,2,3\n1,2\n1,2", "1:3: the row has 3 cells"),
        (b"a,b\n1,\"x\n2,y\n", "1:2: a quote is never closed"),
        (b"1,2\n3,4", "1:1: expected the names of the columns"),
        (b"a,a\n1,2", "1: two columns are named \"a\""),
        (b"a,b\nx,1\nTotal,1", "1:3: the last row looks like a total"),
        (b"a\n\xc3\xa9\n\xe9", "1:3: the text is not valid UTF-8"),
        (b"a\n2024-01-01 00:00:00.000000001", "1:2: \"2024-01-01 00:00:00.000000001\" in column \"a\" is finer"),
        (&zipped[..zipped.len() - 6], "1: the gzip file is truncated"),
        (&whole[..whole.len() - 6], "1: the Parquet file is truncated"),
        (&nanos, "1: row 2, column \"a\": 1970-01-01T00:00:00.000001001 is finer"),
    ];
    for (contents, expected) in cases {
        let error = Fixture::new().import(&[contents], "").await;
        assert!(error.starts_with(expected), "{error}");
    }
}

#[tokio::test]
async fn appends_match_columns_by_name_and_commit_all_files_or_none() {
    let lake = Fixture::new();
    assert_eq!(lake.import(&[b"id,n\n1,1", b"N,ID\n2.5,2"], "").await, "id bigint, n numeric(18,1): 1|1.0; 2|2.5");
    let words = parquet("id", StringArray::from(vec!["x"]));
    let cases: [(&[u8], &str); 3] = [
        (b"id,n\n4,1\n5,0.25", "2:3: \"0.25\" in column \"n\" does not fit numeric(18,1)"),
        (b"id,other\n4,x", "2: column \"other\" is not in lake.shop.t, which has id, n"),
        (&words, "2: column \"id\" is text here, but bigint in the table"),
    ];
    for (second, expected) in cases {
        assert_eq!(lake.import(&[b"id,n\n3,1", second], "").await, expected);
    }
    let table = lake.import(&[&parquet("id", Int64Array::from(vec![3]))], "").await;
    assert_eq!(table, "id bigint, n numeric(18,1): 1|1.0; 2|2.5; 3|∅");
}
