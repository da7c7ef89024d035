"""The forms of each kind of expression. `<kind>` stands for another of that kind.

Which rows an engine evaluates is left open, so nothing in `FORMS` can fail or round. What can is in `OUTERMOST`.
"""

# fmt: off
CONSTANTS = {
    "int": ["0", "1", "2", "3", "(-1)", "7", "NULL::int"],
    "long": ["1::bigint", "5000000000"],
    "numeric": ["0.5", "2.50", "(-1.25)", "10.0"],
    "float": ["0::float8", "2.5::float8", "(-0.5)::float8"],
    "text": ["'a'::text", "''::text", "'b'::text", "','::text", "'ab'::text", "'ë'::text", "NULL::text"],
    "bool": ["true", "false", "NULL::bool"],
    "date": ["date '2024-02-29'", "date '2000-01-01'"],
    "timestamp": ["timestamp '2024-03-10 02:30'", "timestamp '2001-01-01'"],
    "instant": ["timestamptz '2024-11-03 05:30+00'"],
    "array": ["ARRAY['a']", "ARRAY['b', 'a']", "ARRAY['a', NULL]", "'{}'::text[]"],
    "bytes": ["'\\x61'::bytea"],
    "interval": [f"interval '{text}'" for text in ("1 day", "1 month", "-90 minutes", "1 year 2 days 3 hours")],
    "stride": ["interval '15 minutes'", "interval '7 days'"],
    "zone": [f"'{name}'" for name in ("UTC", "America/New_York", "Asia/Kolkata", "Australia/Lord_Howe", "Pacific/Apia")],
    "unit": ["year", "quarter", "month", "week", "day", "hour", "minute", "second"],
    "day_field": ["year", "quarter", "month", "week", "day", "dow", "isodow", "doy", "isoyear"],
    "like": ["'a%'", "'%b'", "'_'", "'%\\_%'", "'%\\%'", "'%A%'", "'a_b'", "'%'", "'%\\\\%'"],
    "regex": ["'a'", "'^a'", "'b$'", "'(a|b)+'", "'a(.)'", "'(x)?b'", "'[^a-z]'", "'\\s+'", "'b*'", "'(a)(b)'", "'^.'"],
    "template": ["'YYYY-MM-DD'", "'Mon YYYY'", "'HH24:MI:SS'", "'DD/MM/YY HH12 AM'", "'FMDay, FMMonth'", "'IYYY-IW Q'"],
    "compare": ["=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"],
    "order": ["", "DESC", "NULLS FIRST", "DESC NULLS LAST"],
    "not": ["", "NOT"],
    "small": ["0", "1", "2", "3"],
}

# `<same>` is the kind being made.
GENERIC = [
    "CASE WHEN <bool> THEN <same> ELSE <same> END", "CASE <int> WHEN <int> THEN <same> END",
    "coalesce(<same>, <same>)", "nullif(<same>, <same>)", "greatest(<same>, <same>)", "least(<same>, <same>)",
]
ORDERED = ["int", "long", "numeric", "float", "text", "bool", "date", "timestamp", "instant"]

FORMS = {
    "int": [
        "<int> + <int>", "<int> - <int>", "<int> * <int> % 100", "<int> / nullif(<int>, 0)", "<int> % nullif(<int>, 0)",
        "- <int>", "abs(<int>)", "<int> & <int>", "<int> | <int>", "<int> # <int>", "length(<text>)",
        "octet_length(<text>)", "strpos(<text>, <text>)", "(<numeric> % 100)::int", "<bool>::int", "cardinality(<array>)",
        "array_length(<array>, 1)", "(<date> - <date>) % 100", "extract(<day_field> FROM <date>)::int % 100",
        "extract(hour FROM <instant>)::int", "gcd(<int>, <int>)", "ascii(<text>) % 100", "length(<bytes>)",
        "width_bucket(<numeric>, 0, 100, 10)", "width_bucket(<float>, 4, -4, 8)", "array_position(<array>, <text>)",
        "regexp_count(<text>, <regex>)",
    ],
    "long": ["<long> + <int>", "<long> - <long>", "<long> / nullif(<int>, 0)", "<int>::bigint", "<float>::bigint"],
    "numeric": [
        "<numeric> + <numeric>", "<numeric> - <int>", "<numeric> * <int>", "round(<numeric> * <numeric>, 2) % 1000",
        "round(<numeric>)", "round(<numeric>, 1)", "round(<numeric>, -1)", "trunc(<numeric>, 1)", "ceil(<numeric>)",
        "floor(<numeric>)", "abs(<numeric>)", "sign(<numeric>)", "<numeric> % nullif(<numeric>, 0)", "<int>::numeric",
        "<numeric>::numeric(20, 1)", "extract(second FROM <timestamp>)", "extract(<day_field> FROM <instant>)",
    ],
    "float": [
        "<float> + <float>", "<float> - <int>", "<float> * <int>", "<float> / 4", "- <float>", "round(<float>)",
        "trunc(<float>)", "ceil(<float>)", "floor(<float>)", "abs(<float>)", "sign(<float>)", "<int>::float8",
    ],
    "text": [
        "<text> || <text>", "<text> || <int>", "concat(<text>, <int>, <date>)", "lower(<text>)", "upper(<text>)",
        "left(<text>, <int>)", "right(<text>, <int>)", "substr(<text>, <int>)", "substr(<text>, <int>, abs(<int>))",
        "btrim(<text>)", "ltrim(<text>, <text>)", "rtrim(<text>, <text>)", "replace(<text>, <text>, <text>)",
        "translate(<text>, <text>, <text>)", "split_part(<text>, <text>, nullif(<int>, 0))", "reverse(<text>)",
        "lpad(<text>, <int> % 9, <text>)", "rpad(<text>, <int> % 9)", "repeat(<text>, <int> % 4)", "left(md5(<text>), 4)",
        "<int>::text", "<bool>::text", "<date>::text", "<timestamp>::text", "<instant>::text", "<bytes>::text",
        "<wild_float>::text", "<wild_real>::text", "(<array>)[<int>]", "array_to_string(<array>, <text>)",
        "array_to_string(<array>, '+', <text>)", "concat_ws(<text>, <text>, <int>)", "initcap(<text>)",
        "encode(<bytes>, 'hex')", "to_hex(<int>)", "to_char(<timestamp>, <template>)", "to_char(<date>, <template>)",
        "substring(<text> FROM <regex>)", "regexp_replace(<text>, <regex>, '[\\&]')",
        "regexp_replace(<text>, <regex>, <text>, 'g')", "regexp_substr(<text>, <regex>)",
    ],
    "bool": [
        *(f"<{kind}> <compare> <{kind}>" for kind in ORDERED),
        "<int> <compare> <numeric>", "<float> <compare> <int>", "<date> <compare> <timestamp>",
        "<timestamp> <compare> <instant>", "<wild_float> <compare> <wild_float>", "<wild_real> <compare> <float>",
        "<wild_long> <compare> <wild_int>", "<timestamp> - <timestamp> <compare> <interval>",
        "<bool> AND <bool>", "<bool> OR <bool>", "<bool> AND <bool> OR <bool>", "NOT <bool>", "<bool> IS <not> TRUE",
        "<int> IS <not> NULL", "<text> IS <not> NULL", "<int> <not> IN (<int>, <int>, <int>)",
        "<text> <not> IN (<text>, <text>)", "<int> <not> BETWEEN <int> AND <int>", "<text> <not> LIKE <like>",
        "<text> ILIKE <like>", "starts_with(<text>, <text>)", "<text> = ANY (<array>)", "<text> <> ALL (<array>)",
        "(<int>, <text>) = (<int>, <text>)", "<text> ~ <regex>", "<text> !~* <regex>", "<array> @> <array>",
        "<array> && <array>", "<text> SIMILAR TO '(a|b)%'",
    ],
    "date": ["<date> + <int>", "<date> - <int>", "<timestamp>::date", "<instant>::date", "make_date(2024, 2, 1 + abs(<int>) % 29)"],
    "timestamp": [
        "<timestamp> + <interval>", "<date> - <interval>", "<date>::timestamp", "<instant>::timestamp",
        "<timestamp> + <int> * interval '1 hour'", "date_trunc('<unit>', <timestamp>)", "<instant> AT TIME ZONE <zone>",
        "date_bin(<stride>, <timestamp>, <timestamp>)",
    ],
    "instant": [
        "<instant> + <interval>", "<timestamp>::timestamptz", "<timestamp> AT TIME ZONE <zone>", "to_timestamp(<float>)",
        "date_trunc('<unit>', <instant>)",
    ],
    "array": [
        "ARRAY[<text>, <text>]", "<array> || <array>", "array_append(<array>, <text>)", "(<array>)[<int>:<int>]",
        "string_to_array(<text>, <text>)", "array_remove(<array>, <text>)", "regexp_split_to_array(<text>, <regex>)",
    ],
}

OUTERMOST = [
    "<wild_int> + <int>", "<wild_int> * <int>", "<wild_long> - <long>", "<wild_long>::int", "<int> / <int>",
    "<long> % <int>", "<numeric> / <numeric>", "<numeric> / 4.0 / nullif(<numeric> / 8, 0)", "<float> / <float>",
    "<wild_float>::int", "<wild_float>::real", "<wild_real>::bigint", "<wild_float> * <wild_float>",
    "<wild_float> + <wild_real>", "round(<wild_float>)", "<numeric>::numeric(4, 1)", "<numeric>::float8",
    "<float>::numeric", "<long>::smallint", "sqrt(<float>)", "ln(<float>)", "exp(<float>)", "power(<float>, <int> % 5)",
    "sin(<float>)", "asin(<float>)", "atan2(<int>::float8, <int>)", "cbrt(<float>)", "degrees(<float>)",
    "substr(<text>, <int>, <int>)", "split_part(<text>, <text>, <int>)", "make_date(<int>, <int> % 14, <int> % 40)",
    "(CASE WHEN <wild_text> LIKE <like> THEN <int>::text END)::int", "<wild_text>::bigint",
    "<wild_text>::numeric(12, 1)", "<wild_text>::real", "<wild_text>::boolean", "<timestamp> - <timestamp>",
    "extract(epoch FROM <instant>)", "extract(epoch FROM <instant> - <instant>)", "<instant>::time",
]

AGGREGATES = [
    "count(*)", "count(<text>)", "count(DISTINCT <float>)", "count(DISTINCT <wild_float>)", "sum(<int>)", "sum(<wild_long>)",
    "sum(DISTINCT <numeric>)", "sum(<float>)", "avg(<int>)", "avg(<numeric>)", "avg(<float>)", "max(<wild_float>)",
    *(f"{extreme}(<{kind}>)" for extreme in ("min", "max") for kind in ORDERED if kind != "bool"),
    "bool_and(<bool>)", "bool_or(<bool>)", "stddev(<float>)", "var_pop(<int>::float8)", "bit_or(<int>)", "bit_xor(<int>)",
    "string_agg(<text>, ',' ORDER BY <int> <order>, <id>)", "array_agg(<int> ORDER BY <id> DESC)",
    "covar_pop(<float>, <float>)", "corr(<float>, <id>)", "count(DISTINCT (<int>, <text>))",
    "percentile_cont(0.25) WITHIN GROUP (ORDER BY <float>)", "percentile_disc(0.5) WITHIN GROUP (ORDER BY <text> DESC)",
    "mode() WITHIN GROUP (ORDER BY <int>)",
]

# `<peers>` leaves rows tied, and `<rows>` doesn't.
WINDOWS = [
    "rank() OVER (<peers>)", "dense_rank() OVER (<peers>)", "percent_rank() OVER (<peers>)", "cume_dist() OVER (<peers>)",
    "row_number() OVER (<rows>)", "ntile(3) OVER (<rows>)", "lag(<text>) OVER (<rows>)", "lead(<int>, <small>, 7) OVER (<rows>)",
    "first_value(<date>) OVER (<rows> ROWS <frame>)", "last_value(<numeric>) OVER (<rows> ROWS <frame>)",
    "nth_value(<text>, 2) OVER (<rows> ROWS <frame>)", "<summary> OVER (<rows> ROWS <frame>)", "<summary> OVER (<peers>)",
    "<summary> OVER (<peers> GROUPS <frame>)", "<summary> OVER (ORDER BY <int> <order> RANGE <frame>)",
    "<summary> FILTER (WHERE <bool>) OVER (PARTITION BY <key>)",
    "<summary> OVER (ORDER BY <timestamp> <order> RANGE BETWEEN <stride> PRECEDING AND CURRENT ROW)",
]
PIECES = {
    "aggregate": AGGREGATES + [f"{call} FILTER (WHERE <bool>)" for call in AGGREGATES[::3]],
    "window": WINDOWS,
    "outermost": OUTERMOST,
    "key": [f"<{kind}>" for kind in [*ORDERED, "wild_float"]],
    "value": [f"<{kind}>" for kind in [*ORDERED, "text", "int", "bool", "array"]],
    "summary": ["count(*)", "count(<text>)", "sum(<int>)", "avg(<numeric>)", "min(<text>)", "max(<float>)", "bool_or(<bool>)"],
    "peers": ["ORDER BY <key> <order>", "PARTITION BY <key> ORDER BY <key> <order>"],
    "rows": ["<peers>, <id>"],
    "frame": [
        "BETWEEN <small> PRECEDING AND <small> FOLLOWING", "UNBOUNDED PRECEDING", "BETWEEN 3 PRECEDING AND 1 PRECEDING",
        "BETWEEN <small> FOLLOWING AND UNBOUNDED FOLLOWING", "CURRENT ROW",
    ],
}
# fmt: on
# ruff: noqa: E501
