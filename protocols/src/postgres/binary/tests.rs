use icepilot_types::{Numeric, Type, Zone, parse_text};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{BinaryWriter, decode};
use crate::postgres::oids::SCALARS;

const NUMERIC: Type = Type::Numeric(Numeric::DEFAULT);

fn encode(text: &str, ty: &Type) -> Vec<u8> {
    let (value, mut out) = (parse_text(text, ty, &Zone::default()).unwrap(), Vec::new());
    // A numeric keeps the scale of its text.
    let ty = Type::from_arrow(value.data_type()).unwrap();
    BinaryWriter::new(&value, &ty, &Zone::default()).unwrap().write(0, &mut out);
    out
}

fn random_text(ty: &Type, rng: &mut StdRng) -> String {
    let mut below = |limit: u32| rng.random_range(0..limit);
    match ty {
        Type::Bool => below(2).to_string(),
        Type::Int2 | Type::Int4 | Type::Int8 => (below(65_536) as i32 - 32_768).to_string(),
        Type::Numeric(_) | Type::Float4 | Type::Float8 => {
            let sign = ["", "-"][below(2) as usize];
            let mut digits = || (0..below(19)).map(|_| (below(10) * below(2)).to_string()).collect::<String>();
            format!("{sign}0{}.{}", digits(), digits())
        }
        Type::Text => format!("é{}", below(1000)),
        Type::Bytea | Type::Uuid => format!("{:032x}", rng.random::<u128>()),
        Type::Date | Type::Time | Type::Timestamp | Type::Timestamptz => {
            format!("{:04}-{}-{} {}:07:08.{}", below(9999) + 1, below(12) + 1, below(28) + 1, below(24), below(999))
        }
        Type::Interval => format!("{} mons -{} days {} us", below(99), below(99), below(u32::MAX)),
        Type::Array(element) => {
            let elements = (0..below(4)).map(|_| match rng.random_ratio(1, 4) {
                true => "NULL".to_owned(),
                false => random_text(element, rng),
            });
            format!("{{{}}}", elements.collect::<Vec<_>>().join(","))
        }
        Type::Json | Type::Jsonb | Type::Catalog(_) | Type::Struct(_) | Type::Map(..) => {
            unreachable!("{ty} has no binary format of its own")
        }
    }
}

fn all_types() -> impl Iterator<Item = Type> {
    SCALARS.into_iter().flat_map(|ty| [Type::Array(Box::new(ty.clone())), ty])
}

#[test]
fn every_type_round_trips() {
    let mut rng = StdRng::seed_from_u64(1);
    for ty in all_types() {
        for _ in 0..300 {
            let text = random_text(&ty, &mut rng);
            let expected = parse_text(&text, &ty, &Zone::default());
            assert_eq!(decode(&encode(&text, &ty), &ty, &Zone::default()), expected, "'{text}'::{ty}");
        }
    }
}

#[test]
fn damaged_values_never_panic() {
    let mut rng = StdRng::seed_from_u64(2);
    for ty in all_types() {
        for _ in 0..300 {
            let mut bytes = encode(&random_text(&ty, &mut rng), &ty);
            let index = rng.random_range(0..bytes.len());
            bytes[index] = rng.random();
            let _ = [&bytes[..], &bytes[..index]].map(|bytes| decode(bytes, &ty, &Zone::default()));
        }
    }
}

#[test]
fn bytes_are_those_that_postgresql_sends() {
    for (text, ty, expected) in [
        ("-12345.60", NUMERIC, "0003000140000002000109291770"),
        ("0.00005", NUMERIC, "0001fffe000000051388"),
        ("10000", NUMERIC, "00010001000000000001"),
        ("0.00", NUMERIC, "0000000000000002"),
        ("1999-12-31", Type::Date, "ffffffff"),
        ("2000-01-01 00:00:01", Type::Timestamp, "00000000000f4240"),
        ("1 mon 2 days 3 us", Type::Interval, "00000000000000030000000200000001"),
        ("{7,NULL}", Type::Array(Box::new(Type::Int2)), "0000000100000001000000150000000200000001000000020007ffffffff"),
    ] {
        let actual: String = encode(text, &ty).iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(actual, expected, "'{text}'::{ty}");
    }
}
