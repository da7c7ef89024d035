use arrow::array::{
    Date32Array, Decimal128Array, IntervalMonthDayNanoArray, Time64MicrosecondArray, TimestampMicrosecondArray,
};
use arrow::datatypes::{DataType, IntervalMonthDayNano};

use super::*;
use crate::Numeric;

const NUMERIC: Type = Type::Numeric(Numeric::DEFAULT);

fn new_york() -> Zone {
    Zone::parse("America/New_York").unwrap()
}

fn show(values: &dyn arrow::array::Array) -> String {
    let mut out = Vec::new();
    TextWriter::new(values, &new_york()).unwrap().write(0, &mut out);
    String::from_utf8(out).unwrap()
}

/// Each case is a text, and how it is written back or the SQLSTATE that refuses it.
#[track_caller]
fn check(ty: Type, cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        let outcome = parse_text(text, &ty, &new_york());
        let actual = outcome.as_ref().map_or_else(|error| error.state.code().to_owned(), |value| show(value));
        assert_eq!(actual, *expected, "'{text}'::{ty}");
        if let Ok(value) = outcome.as_ref().map(|value| value.data_type())
            && !ty.to_string().starts_with("numeric")
        {
            assert_eq!(*value, ty.to_arrow());
        }
    }
}

#[test]
fn booleans_and_integers() {
    check(Type::Bool, &[(" TRU ", "t"), ("of", "f"), ("n", "f"), ("o", "22P02"), ("", "22P02")]);
    check(Type::Int2, &[(" +12 ", "12"), ("-32768", "-32768"), ("32768", "22003"), ("1.0", "22P02")]);
}

#[test]
fn floats() {
    check(Type::Float4, &[("100000", "100000"), ("1e6", "1e+06"), ("0.1", "0.1"), ("9e9", "8.999999e+09")]);
    check(Type::Float8, &[("1e14", "100000000000000"), ("1e15", "1e+15"), ("1e23", "9.999999999999999e+22")]);
    check(Type::Float8, &[("0.0001", "0.0001"), ("0.000015", "1.5e-05"), ("-12.50", "-12.5"), ("-0", "-0")]);
    check(Type::Float8, &[("nan", "NaN"), ("-inf", "-Infinity"), ("1e999", "22003"), ("1e-999", "22003")]);
}

#[test]
fn numerics_keep_their_written_scale() {
    for (text, precision, scale) in [("1.50", 3, 2), ("0.05", 2, 2), ("1e3", 4, 0), ("0", 1, 0), ("-1.5e-3", 4, 4)] {
        let value = parse_text(text, &NUMERIC, &Zone::default()).unwrap();
        assert_eq!(*value.data_type(), DataType::Decimal128(precision, scale), "{text}");
    }
    check(NUMERIC, &[("-.05", "-0.05"), ("1.50e1", "15.0"), ("0.00", "0.00"), (".", "22P02"), ("1e", "22P02")]);
    check(NUMERIC, &[("1e38", "22003"), ("1e-39", "22003"), ("NaN", "0A000")]);
}

#[test]
fn bytes_and_uuids() {
    check(Type::Bytea, &[(r"\xDE ad", r"\xdead"), (r"a\\\001", r"\x615c01"), (r"\x1", "22023"), (r"\9", "22P02")]);
    let uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    check(Type::Uuid, &[(uuid, uuid), ("{A0EEBC999C0B4EF8BB6D6BB9BD380A11}", uuid), ("a0ee", "22P02")]);
}

#[test]
fn dates_and_times() {
    for text in ["1999-1-8", "19990108", "1/8/99", "January 8, 1999", "08-Jan-1999", "1999-01-08 04:05 +02"] {
        check(Type::Date, &[(text, "1999-01-08")]);
    }
    check(Type::Date, &[("0044-03-15 BC", "0044-03-15 BC"), ("2023-02-29", "22008"), ("0000-01-01", "22008")]);
    check(Type::Date, &[("2023-02", "22007"), ("soon", "22007"), ("é", "22007"), ("-infinity", "0A000")]);
    check(Type::Time, &[("4:05 PM", "16:05:00"), ("040506", "04:05:06"), ("24:00", "24:00:00"), ("24:01", "22008")]);
    check(Type::Timestamp, &[("2020-01-02T03:04:05.1200Z", "2020-01-02 03:04:05.12")]);
    check(Type::Timestamp, &[("1969-12-31 23:59:59.9999996", "1970-01-01 00:00:00"), ("300000-01-01", "22008")]);
}

#[test]
fn instants_follow_the_zone() {
    check(
        Type::Timestamptz,
        &[
            ("2020-07-01 12:00+05:30", "2020-07-01 02:30:00-04"),
            ("2020-01-01 12:00 europe/paris", "2020-01-01 06:00:00-05"),
            ("2018-03-11 02:30", "2018-03-11 03:30:00-04"),
            ("2018-11-04 01:30", "2018-11-04 01:30:00-05"),
            ("2018-11-04 00:30", "2018-11-04 00:30:00-04"),
            ("1800-01-01", "1800-01-01 00:00:00-04:56:02"),
            ("2500-07-01 12:00 UTC", "2500-07-01 08:00:00-04"),
            ("2020-01-01 00:00+16", "22009"),
            ("2020-01-01 00:00 Mars/Olympus", "22023"),
        ],
    );
    assert!(Zone::parse("etc/utc").unwrap().is_utc());
    assert_eq!(Zone::parse("+02:00").unwrap().to_local(0), Some(-7_200_000_000));
}

#[test]
fn intervals() {
    check(
        Type::Interval,
        &[
            ("1 year 2 days 3 hours", "1 year 2 days 03:00:00"),
            ("90 day", "90 days"),
            ("01:02:03", "01:02:03"),
            ("@ 1 day -2 min ago", "-1 days +00:02:00"),
            ("1.5 months", "1 mon 15 days"),
            ("1-2 3 4:05:06.5", "1 year 2 mons 3 days 04:05:06.5"),
            ("P1Y2M3DT4H5M6S", "1 year 2 mons 3 days 04:05:06"),
            ("0", "00:00:00"),
            ("1 day 1 day", "22007"),
            ("", "22007"),
            ("1:60", "22015"),
            ("3000000000 days", "22015"),
        ],
    );
}

#[test]
fn arrays() {
    check(
        Type::array_of(Type::Int4),
        &[("{ 1, null ,3}", "{1,NULL,3}"), ("{}", "{}"), ("{1,}", "22P02"), ("1", "22P02")],
    );
    check(Type::array_of(Type::Int4), &[("{{1}}", "0A000")]);
    check(Type::array_of(Type::Text), &[(r#"{a b ,"","NULL","q\"\\",é}"#, r#"{"a b","","NULL","q\"\\",é}"#)]);
    check(Type::array_of(NUMERIC), &[("{100,0.25,NULL}", "{100.00,0.25,NULL}")]);
}

#[test]
fn extreme_values_are_written() {
    for micros in [i64::MIN, i64::MAX] {
        show(&TimestampMicrosecondArray::from_value(micros, 1).with_timezone("UTC"));
        show(&Time64MicrosecondArray::from_value(micros, 1));
    }
    show(&Date32Array::from_value(i32::MIN, 1));
    show(&Decimal128Array::from_value(i128::MIN, 1));
    show(&IntervalMonthDayNanoArray::from_value(IntervalMonthDayNano::MIN, 1));
}
