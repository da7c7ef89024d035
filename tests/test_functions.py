"""Scalar functions and operators give what a real PostgreSQL gives: values, names, types and errors."""
# ruff: noqa: E501

import random

import psycopg
import pytest
from psycopg.types.json import Jsonb

from .harness.deployment import CLUSTERS
from .harness.oracle import ask, difference

# A line is a select list, over all columns of one customer, one order and one edge.
ROWS = """(SELECT name, email, born, signed_up, vip, score, credit, placed_at, status, qty, price, discount, tags,
    small, big, f, raw, o.id FROM shop.orders o LEFT JOIN shop.customers c ON c.id = o.id - 100
    LEFT JOIN shop.edges e ON e.id = o.id - 100) t"""
DOCUMENT = """('{"id": ' || id || ', "b": [1, 2.50, "x\\ty", null, {"c": true}], "aa" : {"k":"é"}, "n": null, "id": ' || qty || '}')"""

KINDS = {
    "patterns": r"""
        email ~ '^[a-z]+@', email ~* '^ADA', email !~ 'org$', email !~* 'COM|net', name ~ '\w\s', name ~* 'ZOË', name ~ '^.{2}$'
        email ~ '[[:upper:]]', email ~ '[]\\_%-]', email ~ '\yexample\y', email ~ '\mex', email ~ 'le\M', email ~ '(?i)ada', email ~ NULL
        email SIMILAR TO '%@example.(com|org)', email NOT SIMILAR TO '_o%', email SIMILAR TO '%#%%' ESCAPE '#', status SIMILAR TO '[a-p]{4}'
        email LIKE '%/_' || '%' ESCAPE '/', email LIKE replace(email, '_', '._') ESCAPE '.', email || '\' LIKE email || '\' ESCAPE '', email ILIKE upper(email) || '%' ESCAPE '#'
        substring(email FROM '@(.*)\.'), substring(email FROM '[a-z]+'), substring(email, 'x(z)?'), substring(email FROM '\.(com|org|info)$')
        regexp_replace(email, 'a', '#'), regexp_replace(email, '[aeiou]', '', 'gi'), regexp_replace(email, '(\w+)@(\w+)', '\2 \1 \& \\ \x \3$1')
        regexp_replace(name, 'b*', '-', 'g'), regexp_replace(name, '^\s+|\s+$', '', 'g'), regexp_replace(email, '.', status, 'gq'), regexp_replace(email, 'e.*?e', '')
        regexp_match(email, '^([^@]+)@(.+)$'), (regexp_match(email, '(a)|(b)'))[2], regexp_match(price::text, '-?\d+(\.\d+)?'), regexp_match(email, 'A', 'i')
        regexp_like(email, 'ADA', 'i'), regexp_count(email, 'a'), regexp_count(name, ''), regexp_count(email, 'A', 1, 'i'), regexp_substr(email, '\.\w+')
        regexp_split_to_array(email, '[@.]'), regexp_split_to_array(name, '\s*'), regexp_split_to_array(name, ''), regexp_split_to_array(name, ' ')
        E'a\nb' ~ 'a.b', regexp_like(E'a\nb', '^b', 'n'), regexp_like(E'a\nb', 'a[^x]b', 'n'), E'a\n' ~ 'a$', 'é' ~ '\u00e9', 'a{' ~ 'a{', '٣' ~ '\d'
        email LIKE ANY (ARRAY['%org', 'a%']), email NOT LIKE ALL (ARRAY['%org', NULL]), email ILIKE ANY ('{ada%}'), email ~ ANY (ARRAY['^b', 'net']), email ~~* 'A%', email !~~ 'a%', email ^@ 'b'
        email ~ '('
        email ~ '[b-a]'
        email ~ 'a**'
        email ~ '\q'
        email ~ 'a{3,2}'
        regexp_match(email, 'a', 'g')
        regexp_replace(email, 'a', 'b', 'z')
        qty ~ '1'
    """,
    "templates": r"""
        to_char(born, 'Mon YYYY'), to_char(born, 'FMMonth FMDDth, YYYY'), to_char(born, 'DAY Day day DY Dy MONTH mon RM rm'), to_char(born, '')
        to_char(placed_at, 'YYYY-MM-DD"T"HH24:MI:SS.US MS FF1 FF4 HH12 hh AM p.m. SSSS'), to_char(placed_at, 'IYYY-IW-ID IDDD DDD D W WW Q CC J Y,YYY YY Y IY BC')
        to_char(signed_up, 'YYYY-MM-DD HH24:MI OF TZH:TZM'), to_char(placed_at, 'TZ OF "Q"Q \"yyyy\" é TMMonth'), to_char(placed_at::time, 'HH24:MI'), to_char(date '0044-03-15 BC', 'YYYY BC CC')
        to_char(placed_at - timestamp '2024-01-01', 'DD HH24:MI:SS.MS'), to_char(interval '14 months 30 hours', 'YYYY MM HH24 HH12'), to_char(placed_at, status)
        to_char(interval '1 day', 'Day')
        to_char(price, '9999.99'), to_char(price, 'FM9,999.00'), to_char(price, '0000.0'), to_char(price, 'FM999.999'), to_char(credit, '999G999D99'), to_char(qty, 'FM000')
        to_char(price, 'S9999'), to_char(price, '9999S'), to_char(price, '9999MI'), to_char(price, 'SG9999.9'), to_char(big, '99'), to_char(score, '990.99"%"'), to_char(qty, 'FM$9.9')
        to_date(born::text, 'YYYY-MM-DD'), to_date('05 dec 2000', 'DD Mon YYYY'), to_date('20240229', 'YYYYMMDD'), to_date('1/2/69', 'MM/DD/YY'), to_date('March  2021 x', 'Month YYYY'), to_date('2021', 'YYYY-MM')
        to_timestamp(placed_at::text, 'YYYY-MM-DD HH24:MI:SS.US'), to_timestamp('2024-03-10T12:30 am', 'YYYY-MM-DD"T"HH:MI PM'), to_timestamp('2024-01-01 10:00-05:30', 'YYYY-MM-DD HH24:MITZH:TZM')
        to_date('2023-02-29', 'YYYY-MM-DD')
        to_date(status, 'YYYY-MM-DD')
        to_timestamp('2024-01-01 13', 'YYYY-MM-DD HH')
        to_timestamp('2024-01-01 24', 'YYYY-MM-DD HH24')
    """,
    "times": r"""
        date_bin('15 minutes', placed_at, timestamp '2001-01-01'), date_bin('7 days', signed_up, '2030-01-01'), date_bin('1 day', born, date '2000-01-01')
        date_bin('0 s', placed_at, placed_at)
        age(placed_at, born), age(born, placed_at), age(signed_up, placed_at), age(date '2024-03-01', born), extract(year FROM age(placed_at, born)), age(born) > interval '1 year'
        justify_days(qty * interval '17 days -1 mon'), justify_hours(qty * interval '-1 day 31 hours'), justify_interval(qty * interval '1 mon -1 hour')
        make_time(3, 4, discount), make_timestamp(2024, 2, 29, 23, 59, price % 1 + 1), make_timestamptz(2024, 3, 10, 2, 30, 0), make_interval(1, qty), make_interval(days => qty, secs => 1.5), make_interval()
        make_time(24, 0, 1)
        date_trunc('day', signed_up, 'Asia/Tokyo'), date_trunc('decade', born), date_trunc('century', placed_at), date_trunc('millennium', signed_up), date_trunc('milliseconds', signed_up), date_trunc('milliseconds', placed_at)
        extract(decade FROM born), extract(century FROM born), extract(millennium FROM placed_at), extract(milliseconds FROM placed_at), extract(epoch FROM placed_at::time), extract(century FROM date '0101-01-01 BC'), extract(decade FROM date '0012-01-01 BC')
        extract(hour FROM placed_at - born), extract(minute FROM born - placed_at), extract(second FROM placed_at - born), date_part('month', age(born, placed_at))
        interval '1 mon 1 day 1 s' * price, discount * interval '1 year', interval '1 mon' / 7, (placed_at - born) / 2.5, interval '1 day' * '1.5'
        interval '1 day' / qty
        born + time '10:30', placed_at::time + interval '14 hours', placed_at::time - time '12:00', placed_at::time - interval '1 day 1 s', placed_at::time::interval, (born - placed_at)::time
        (born, placed_at) OVERLAPS (date '2000-01-01', date '2023-06-01'), (placed_at, interval '40 days') OVERLAPS (signed_up, timestamp '2024-02-01'), (born, born) OVERLAPS (born, NULL)
        signed_up AT TIME ZONE '+05:30', signed_up AT TIME ZONE 'EST', signed_up AT TIME ZONE 'utc+3', placed_at AT TIME ZONE 'PST', placed_at AT TIME ZONE '-3', signed_up AT TIME ZONE 'CET', timezone(interval '-8 hours', signed_up)
    """,
    "numbers": r"""
        (qty, price) > (2, 5), (status, qty, price) <= ('paid', 7, 19.99), ROW(qty, NULL) < ROW(2, 1), (qty, status) >= (qty, status), (qty, price) <> (2, 5)
        (qty + 16777217)::real::float8, (qty + 16777217)::bigint::real = 16777224, (qty + 9007199254740993)::float8 = 9007199254741000
        width_bucket(price, 0, 100, 10), width_bucket(score, 5, -5, 3), width_bucket(qty, 0, 7, 7), width_bucket(price, 19.99, 0.1, 4)
        width_bucket(price, 1, 1, 3)
        width_bucket(f, 0, 1, 3)
        sin(score), cos(qty), tan(price), cot(qty), asin(discount), acos(discount), atan(f), atan2(qty, price), sinh(qty), cosh(f), tanh(f), cbrt(qty), degrees(f), radians(qty)
        sin(f)
        asin(qty)
        div(price, 0.3), div(qty, 2), gcd(qty, 21), lcm(qty, 6), gcd(big, 7), log(2, 8), log(2.5, abs(price))
        lcm(small, 6)
        log(1, 5)
        qty << 2, small << 1, small >> 33, big << 3, qty::smallint << 14, ~qty, 1 << qty
        f * 2, f + 1, f / 3, score * 0, 1 / f, exp(f), power(f, 2), discount * discount
        score * 1e300
        score * 1e-300 * 1e-300
        discount * 3e38::real * 9::real
        exp(score)
        power(score, 400)
    """,
    "text": r"""
        trim(LEADING FROM name), trim(TRAILING FROM name), trim(BOTH FROM name), status = 'paid!'::char(4), status > 'pq'::char, status = 'paid'::bpchar
        name LIKE name || '\'
        initcap(name), initcap(email), concat_ws('-', name, qty, vip, NULL, born), concat_ws(status, 1, 2), ascii(name), chr(qty + 955), bit_length(name), bit_length(raw)
        format('%s is %L, 100%%', name, email), format('%2$s %1$5s|%-6s|', qty, vip), format('%I', coalesce(status, 'select')), format(status)
        format('%s %s', name)
        format('%d', qty)
        format('%I', name)
        chr(0)
        overlay(email PLACING 'XX' FROM 2), overlay(name PLACING status FROM 3 FOR 0)
        overlay(email PLACING 'XX' FROM 0)
        encode(raw, 'hex'), encode(raw, 'base64'), encode(raw, 'escape'), decode(encode(raw, 'base64'), 'base64'), decode('00fF', 'hex'), encode(repeat('x', 114)::bytea, 'base64')
        sha256(raw), encode(sha256(convert_to(name, 'UTF8')), 'hex'), convert_from('\xc3a9', 'utf-8'), to_hex(qty), to_hex(big), quote_ident(name), quote_literal(email), quote_nullable(qty)
        decode('abc', 'hex')
        encode(raw, 'rot13')
    """,
    "arrays": r"""
        tags @> ARRAY['rush'], tags <@ '{gift,rush,bulk}', tags && ARRAY['x', NULL], tags @> '{}', tags @> tags, ARRAY[qty, 1] @> ARRAY[5]
        ARRAY[id] @> ARRAY[1]
        tags || 'z'::text, status || tags, tags || tags, tags || '{a,b}', tags || NULL, array_append(tags, 'z'), array_prepend(qty, ARRAY[1]), array_cat(tags, ARRAY[status]), array_append(tags, NULL)
        ('{}'::text[])[1:2], tags[1:2], tags[2:], tags[:1], tags[0:qty], tags[3:1], (ARRAY[qty, 2, 3])[2:3], array_upper(tags, 1), array_lower(tags, 1)
        array_to_string(tags, '+'), array_to_string(tags, ',', '*'), array_to_string(ARRAY[price, 1.00], status), string_to_array(email, '.'), string_to_array(name, NULL), string_to_array(name, ''), string_to_array(name, ' ', '')
        array_position(tags, 'gift'), array_position(tags, NULL), array_remove(tags, 'rush'), array_remove(tags, NULL), array_remove(ARRAY[qty, 5], 5)
        qty > ANY (ARRAY[2, NULL]), qty <= ALL ('{5,7}'), qty = ALL (ARRAY[5, qty]), qty <> ANY ('{}'), status < ANY (tags), 'h' > ALL (tags), 'rush' = ALL (tags), score > ALL (ARRAY[0, 1.5]), qty > ALL (NULL::int[])
    """,
    "json": rf"""
        {DOCUMENT}::json, {DOCUMENT}::jsonb, {DOCUMENT}::json::jsonb::text, '[1e2, -0.0, 1.50E-3, 12.345e1, "\u00e9\/"]'::jsonb, json ' 1 '
        {DOCUMENT}::json -> 'aa', {DOCUMENT}::jsonb -> 'b' -> -1, {DOCUMENT}::json -> 'b' ->> 2, {DOCUMENT}::jsonb ->> 'n', {DOCUMENT}::jsonb -> 'n', {DOCUMENT}::json -> 0, '1'::jsonb -> 0, '1'::json -> 0
        {DOCUMENT}::jsonb #> '{{b,4}}', {DOCUMENT}::json #>> ARRAY['b', qty::text], {DOCUMENT}::jsonb #>> '{{}}', json_extract_path_text({DOCUMENT}::json, 'aa', 'k'), jsonb_extract_path({DOCUMENT}::jsonb, 'b', '1')
        {DOCUMENT}::jsonb @> '{{"id": 5}}', {DOCUMENT}::jsonb @> '{{"b": [2.5, {{}}]}}', '{{"b": 1}}' <@ {DOCUMENT}::jsonb, '[1, [2]]'::jsonb @> '1.0', '[1, [2]]'::jsonb @> '[2]', {DOCUMENT}::jsonb -> 'id' = '5.0'
        {DOCUMENT}::jsonb ? 'n', to_jsonb(tags) ? 'gift', to_jsonb(status) ? status, to_jsonb(tags) ?| ARRAY['x', 'bulk'], to_jsonb(tags) ?& '{{gift,rush}}'
        json_typeof({DOCUMENT}::json -> 'id'), jsonb_typeof(to_jsonb(vip)), json_array_length(to_json(tags)), ({DOCUMENT}::jsonb ->> 'id')::int + 1, (to_jsonb(price))::int, to_jsonb(vip)::boolean, coalesce(to_json(qty), '0')
        to_json(name), to_json(signed_up), to_json(f), to_jsonb(raw), json_build_object('a', qty, id, tags, 'o', json_build_array(born, NULL, 'x')), jsonb_build_object('bb', price, 'a', email), json_build_object()
        status::json
        '"\u0000"'::jsonb
        json_array_length(to_json(qty))
        to_jsonb(status)::int
        json_build_object('a')
        qty -> 'a'
    """,
}


def differences(client, oracle, queries, zone="UTC", may_refuse=False):
    """Also returns how many were answered."""
    found, answered = [], 0
    for connection in (client.connection, oracle.connection):
        connection.execute(f"SET TimeZone = '{zone}'")
    for sql in queries:
        got = ask(client.connection, sql)
        answered += not got.is_refusal
        if not (may_refuse and got.is_refusal) and (why := difference(ask(oracle.connection, sql), got)):
            found.append(f"{sql.removesuffix(ROWS)}\n  {why}")
    return "\n".join(found), answered


def queries_of(kind):
    return [f"SELECT {line.strip()} FROM {ROWS}" for line in KINDS[kind].strip().splitlines()]


@pytest.mark.parametrize("kind", KINDS)
def test_functions_mean_what_they_do_in_postgres(server, oracle, kind):
    with server.client(engine="datafusion") as client:
        found, _ = differences(client, oracle, queries_of(kind))
    assert not found, found


@pytest.mark.parametrize("engine", ["duckdb", *(pytest.param(name, marks=pytest.mark.full) for name in CLUSTERS)])
@pytest.mark.parametrize("kind", KINDS)
def test_the_other_engines_agree_or_decline(pinned, oracle, kind):
    found, _ = differences(pinned, oracle, queries_of(kind), may_refuse=True)
    assert not found, found


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "GMT+05:30", "-3.5"])
def test_times_follow_the_zone_of_the_session(client, oracle, zone):
    found, _ = differences(client, oracle, queries_of("times") + queries_of("templates")[:4], zone)
    assert not found, found
    assert client.value("SHOW TimeZone") == oracle.connection.execute("SHOW TimeZone").fetchone()[0]


def test_a_posix_zone_is_taken_at_login(server):
    with psycopg.connect(server.dsn(), options="-c TimeZone=GMT-05:30") as connection:
        assert connection.execute("SELECT (timestamptz '2024-01-01 00:00Z')::text").fetchone() == (
            "2024-01-01 05:30:00+05:30",
        )


def random_pattern(rng, depth=2):
    def piece():
        atom = rng.choice(["a", "b", "c", ".", "[ab]", "[^a]"])
        if depth and rng.random() < 0.35:
            atom = f"{rng.choice(['(', '(', '(?:'])}{random_pattern(rng, depth - 1)})"
        return atom + rng.choice(["", "", "", "", "*", "+", "?", "?", "{1,2}", "{2}", "*?"])

    def branch():
        return (
            "^" * (rng.random() < 0.1) + "".join(piece() for _ in range(rng.randint(1, 3))) + "$" * (rng.random() < 0.2)
        )

    return "|".join(branch() for _ in range(rng.choice([1, 1, 1, 2])))


def test_random_patterns_choose_the_match_that_postgres_does(client, oracle, request):
    rng, count = random.Random(1), 3000 if request.config.getoption("--full") else 120
    texts = ", ".join(f"('{''.join(rng.choices('aabbc', k=rng.randint(0, 7)))}')" for _ in range(40))
    queries = [
        f"SELECT s, regexp_match(s, '{pattern}'), regexp_replace(s, '{pattern}', '<\\&>', 'g') FROM (VALUES {texts}) t(s)"
        for pattern in (random_pattern(rng) for _ in range(count))
    ]
    found, answered = differences(client, oracle, queries, may_refuse=True)
    assert not found, found.replace(texts, "…")
    assert answered > count / 4


def test_random_number_templates(client, oracle):
    rng = random.Random(1)

    def template():
        whole = rng.choice("90") + "".join(rng.choices("9990,", k=rng.randint(0, 4)))
        digits = whole + rng.choice(["", "." + "".join(rng.choices("90", k=rng.randint(1, 3)))])
        return rng.choice(["", "FM"]) + rng.choice(["{}", "{}", "S{}", "{}S", "{}MI", "MI{}", "SG{}", "${} x"]).format(
            digits
        )

    numbers = "(VALUES (0), (0.004), (-0.004), (0.5), (-0.25), (7), (-10), (99.996), (1200.5), (-123456.789)) t(n)"
    queries = [
        f"SELECT n + 0.000, to_char(n, '{t}'), to_char(n::float8, '{t}') FROM {numbers}"
        for t in (template() for _ in range(80))
    ]
    found, answered = differences(client, oracle, queries, may_refuse=True)
    assert not found, found
    assert answered > 55


@pytest.mark.parametrize(
    "expression",
    [
        r"email ~ '(a)\1'",
        "email ~ 'a(?=b)'",
        "email ~ name",
        "substring(email FROM 'a|ad')",
        "regexp_replace(email, 'a.*?b.*', '')",
        "to_char(qty, 'RN')",
        "to_date(name, 'IYYY-IW')",
        "ARRAY[to_json(qty)]",
        "to_jsonb(qty) < '1'",
        "to_jsonb(qty) - 'a'",
        "nullif(random(), 0)",
        "status::char(4)",
        "'a'::char(2)",
    ],
)
def test_what_could_differ_is_refused(client, expression):
    client.refusal(f"SELECT {expression} FROM {ROWS}", "0A000")


@pytest.mark.parametrize(
    "expression",
    [
        "email ~ (repeat('(', 50) || repeat(')', 50))",
        "email ~ repeat('a', 10001)",
        "regexp_replace(repeat(email, 1000), '', repeat('x', 1000), 'g')",
        "format('%999999999s', name)",
        "(repeat('[', 102) || repeat(']', 102))::jsonb",
        "'1e999999999'::jsonb",
    ],
)
def test_limits_are_named(client, expression):
    client.refusal(f"SELECT {expression} FROM {ROWS}", "54000")


def test_volatile_functions_give_each_row_and_each_run_new_values(client):
    sql = "SELECT random() AS r, random(), gen_random_uuid(), clock_timestamp() >= now() FROM shop.orders ORDER BY r"
    first, second = client.rows(sql), client.rows(sql)
    assert first == sorted(first)
    assert len({value for row in first + second for value in row[:3]}) == 2 * 9 * 3
    assert all(0 <= row[0] < 1 and row[3] for row in first)


@pytest.mark.parametrize("binary", [False, True])
def test_parameters_and_documents_travel_in_both_formats(client, binary):
    sql = """SELECT email ~ ('^' || $1), to_jsonb(id) @> $2, jsonb_build_object('a', id), to_json(id), to_char(born, $3),
        id > ALL ($4) FROM shop.customers WHERE id = 1"""
    cursor = psycopg.RawCursor(client.connection).execute(sql, ["ada", Jsonb(1), "YYYY", [0]], binary=binary)
    assert cursor.fetchall() == [(True, True, {"a": 1}, 1, "1985", True)]
