//! The types that clients can meet, and the functions that read and write them, under PostgreSQL's own OIDs.
//!
//! Drivers choose their decoders by the names of those functions.

use std::sync::LazyLock;

use super::Oid;

/// In the order of their OIDs, arrays included.
pub static TYPES: LazyLock<Vec<BuiltinType>> = LazyLock::new(|| {
    let with_array = |scalar: BuiltinType| scalar.array_type().into_iter().chain([scalar]);
    let mut types: Vec<_> = SCALARS.iter().map(BuiltinType::of).flat_map(with_array).collect();
    types.sort_by_key(|ty| ty.oid);
    types
});

/// In the order of their OIDs.
pub static FUNCTIONS: LazyLock<Vec<BuiltinFunction>> = LazyLock::new(|| {
    let own = SCALARS.iter().map(|&(oid, _, _, _, _, prefix, io)| (oid, prefix, io));
    let mut functions: Vec<_> = own.chain([(ANYARRAY, "array_", ARRAY_IO)]).flat_map(io_functions).collect();
    functions.sort_by_key(|function| function.oid);
    functions
});

/// A row of `pg_type`.
#[derive(Clone, Debug)]
pub struct BuiltinType {
    pub oid: Oid,
    pub name: String,
    pub length: i16,
    pub kind: char,
    pub category: char,
    pub align: char,
    pub storage: char,
    /// These two are 0 where there is none.
    pub element: Oid,
    pub array: Oid,
    /// Its functions for input, output, receiving and sending.
    pub io: [Oid; 4],
    pub collation: Oid,
}

/// A row of `pg_proc`.
#[derive(Clone, Debug)]
pub struct BuiltinFunction {
    pub oid: Oid,
    pub name: String,
    pub result: Oid,
    pub arguments: Vec<Oid>,
}

pub fn builtin_type(oid: Oid) -> Option<&'static BuiltinType> {
    TYPES.get(TYPES.binary_search_by_key(&oid, |ty| ty.oid).ok()?)
}

pub fn builtin_function(oid: Oid) -> Option<&'static BuiltinFunction> {
    FUNCTIONS.get(FUNCTIONS.binary_search_by_key(&oid, |function| function.oid).ok()?)
}

const BYTEA: Oid = 17;
const INT2: Oid = 21;
const INT4: Oid = 23;
const OID: Oid = 26;
const CSTRING: Oid = 2275;
const ANYARRAY: Oid = 2277;
const INTERNAL: Oid = 2281;
const DEFAULT_COLLATION: Oid = 100;
const C_COLLATION: Oid = 950;
const ARRAY_IO: [Oid; 4] = [750, 751, 2400, 2401];

/// Its OID, its array's, its name, its length, its kind, category, alignment and storage, and its functions.
type Scalar = (Oid, Oid, &'static str, i16, [u8; 4], &'static str, [Oid; 4]);

const SCALARS: &[Scalar] = &[
    (16, 1000, "bool", 1, *b"bBcp", "bool", [1242, 1243, 2436, 2437]),
    (17, 1001, "bytea", -1, *b"bUix", "bytea", [1244, 31, 2412, 2413]),
    (18, 1002, "char", 1, *b"bZcp", "char", [1245, 33, 2434, 2435]),
    (19, 1003, "name", 64, *b"bScp", "name", [34, 35, 2422, 2423]),
    (20, 1016, "int8", 8, *b"bNdp", "int8", [460, 461, 2408, 2409]),
    (21, 1005, "int2", 2, *b"bNsp", "int2", [38, 39, 2404, 2405]),
    (22, 1006, "int2vector", -1, *b"bAip", "int2vector", [40, 41, 2410, 2411]),
    (23, 1007, "int4", 4, *b"bNip", "int4", [42, 43, 2406, 2407]),
    (24, 1008, "regproc", 4, *b"bNip", "regproc", [44, 45, 2444, 2445]),
    (25, 1009, "text", -1, *b"bSix", "text", [46, 47, 2414, 2415]),
    (26, 1028, "oid", 4, *b"bNip", "oid", [1798, 1799, 2418, 2419]),
    (30, 1013, "oidvector", -1, *b"bAip", "oidvector", [54, 55, 2420, 2421]),
    (114, 199, "json", -1, *b"bUix", "json_", [321, 322, 323, 324]),
    (700, 1021, "float4", 4, *b"bNip", "float4", [200, 201, 2424, 2425]),
    (701, 1022, "float8", 8, *b"bNdp", "float8", [214, 215, 2426, 2427]),
    (705, 0, "unknown", -2, *b"pXcp", "unknown", [109, 110, 2416, 2417]),
    (1042, 1014, "bpchar", -1, *b"bSix", "bpchar", [1044, 1045, 2430, 2431]),
    (1043, 1015, "varchar", -1, *b"bSix", "varchar", [1046, 1047, 2432, 2433]),
    (1082, 1182, "date", 4, *b"bDip", "date_", [1084, 1085, 2468, 2469]),
    (1083, 1183, "time", 8, *b"bDdp", "time_", [1143, 1144, 2470, 2471]),
    (1114, 1115, "timestamp", 8, *b"bDdp", "timestamp_", [1312, 1313, 2474, 2475]),
    (1184, 1185, "timestamptz", 8, *b"bDdp", "timestamptz_", [1150, 1151, 2476, 2477]),
    (1186, 1187, "interval", 16, *b"bTdp", "interval_", [1160, 1161, 2478, 2479]),
    (1700, 1231, "numeric", -1, *b"bNim", "numeric_", [1701, 1702, 2460, 2461]),
    (2205, 2210, "regclass", 4, *b"bNip", "regclass", [2218, 2219, 2452, 2453]),
    (2206, 2211, "regtype", 4, *b"bNip", "regtype", [2220, 2221, 2454, 2455]),
    (2249, 2287, "record", -1, *b"pPdx", "record_", [2290, 2291, 2402, 2403]),
    (2275, 1263, "cstring", -2, *b"pPcp", "cstring_", [2292, 2293, 2500, 2501]),
    (2277, 0, "anyarray", -1, *b"pPdx", "anyarray_", [2296, 2297, 2502, 2503]),
    (2278, 0, "void", 4, *b"pPip", "void_", [2298, 2299, 3120, 3121]),
    (2281, 0, "internal", 8, *b"pPdp", "internal_", [2304, 2305, 0, 0]),
    (2950, 2951, "uuid", 16, *b"bUcp", "uuid_", [2952, 2953, 2961, 2962]),
    (3802, 3807, "jsonb", -1, *b"bUix", "jsonb_", [3806, 3804, 3805, 3803]),
    (4089, 4090, "regnamespace", 4, *b"bNip", "regnamespace", [4084, 4085, 4087, 4088]),
    (4096, 4097, "regrole", 4, *b"bNip", "regrole", [4098, 4092, 4094, 4095]),
];

impl BuiltinType {
    pub fn is_by_value(&self) -> bool {
        matches!(self.length, 1 | 2 | 4 | 8)
    }

    pub fn is_preferred(&self) -> bool {
        matches!(self.name.as_str(), "bool" | "text" | "oid" | "float8" | "timestamptz" | "interval")
    }

    fn of(&(oid, array, name, length, letters, _, io): &Scalar) -> Self {
        let [kind, category, align, storage] = letters.map(char::from);
        let (element, collation) = match name {
            "name" => (18, C_COLLATION),
            "text" | "varchar" | "bpchar" => (0, DEFAULT_COLLATION),
            "int2vector" => (INT2, 0),
            "oidvector" => (OID, 0),
            _ => (0, 0),
        };
        Self { oid, name: name.into(), length, kind, category, align, storage, element, array, io, collation }
    }

    fn array_type(&self) -> Option<Self> {
        let (kind, category) = if self.name == "record" { ('p', 'P') } else { ('b', 'A') };
        (self.array != 0).then(|| Self {
            oid: self.array,
            name: format!("_{}", self.name),
            length: -1,
            kind,
            category,
            align: if self.align == 'd' { 'd' } else { 'i' },
            storage: 'x',
            element: self.oid,
            array: 0,
            io: ARRAY_IO,
            collation: self.collation,
        })
    }
}

fn io_functions((ty, prefix, io): (Oid, &str, [Oid; 4])) -> Vec<BuiltinFunction> {
    let takes_modifier = matches!(
        prefix,
        "array_"
            | "bpchar"
            | "varchar"
            | "time_"
            | "timestamp_"
            | "timestamptz_"
            | "interval_"
            | "numeric_"
            | "record_"
    );
    let reading = |from| if takes_modifier { vec![from, OID, INT4] } else { vec![from] };
    let signatures = [
        ("in", ty, reading(CSTRING)),
        ("out", CSTRING, vec![ty]),
        ("recv", ty, reading(INTERNAL)),
        ("send", BYTEA, vec![ty]),
    ];
    let function = |(oid, (suffix, result, arguments)): (Oid, (&str, Oid, Vec<Oid>))| BuiltinFunction {
        oid,
        name: format!("{prefix}{suffix}"),
        result,
        arguments,
    };
    io.into_iter().zip(signatures).filter(|(oid, _)| *oid != 0).map(function).collect()
}
