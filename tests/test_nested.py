"""Structs, maps and lists of anything, on each engine and over each protocol."""

import asyncio
import json
import uuid

import asyncpg
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from psycopg.types.json import Json, Jsonb

from .harness.lake import read_back

POINT = pa.struct([("x", pa.int32()), ("label", pa.string())])
SCHEMA = pa.schema(
    [
        ("id", pa.int32()),
        ("s", pa.struct([("a", pa.int32()), ("p", POINT)])),
        ("m", pa.map_(pa.string(), pa.int32())),
        ("l", pa.list_(POINT)),
        ("ll", pa.list_(pa.list_(pa.int32()))),
        ("mp", pa.map_(pa.int32(), POINT)),
    ]
)
P1, P2, P0 = {"x": 1, "label": "one"}, {"x": 2, "label": 't"wo'}, {"x": None, "label": None}
ROWS = pa.Table.from_pylist(
    [
        {
            "id": 1,
            "s": {"a": 1, "p": P1},
            "m": {"k": 1, "j": None},
            "l": [P1, None, P2],
            "ll": [[1, 2], [3]],
            "mp": {7: P2},
        },
        {"id": 2, "s": {"a": None, "p": None}, "m": {}, "l": [], "ll": [[], None, [None]], "mp": {7: None, 8: P0}},
        {"id": 3},
        {"id": 4, "s": {"a": 1, "p": P1}, "m": {"K": 4}, "l": [P0], "ll": [], "mp": {}},
    ],
    SCHEMA,
)
S1, S2, M1 = {"a": 1, "p": P1}, {"a": None, "p": None}, {"k": 1, "j": None}

# An expression, and its value in each row.
VALUES = {
    "s": [S1, S2, None, S1],
    "m": [M1, {}, None, {"K": 4}],
    "l": [[P1, None, P2], [], None, [P0]],
    "ll": [[[1, 2], [3]], [[], None, [None]], None, []],
    "mp": [{"7": P2}, {"7": None, "8": P0}, None, {}],
    "s.a + (s).a + t.s.a + (t.s).a + nested.t.s.p.x": [5, None, None, 5],
    "s.p": [P1, None, None, P1],
    "m['k']": [1, None, None, None],
    "t.m[upper('k')]": [None, None, None, 4],
    "m[NULL]": [None] * 4,
    "mp[id + 6]": [P2, P0, None, None],
    "mp[7].label": ['t"wo', None, None, None],
    "l[3].x": [2, None, None, None],
    "l[id - 3]": [None, None, None, P0],
    "ll[1]": [[1, 2], [], None, None],
    "ll[2][1]": [3, None, None, None],
    "s IS NULL": [False, False, True, False],
    "s.p IS NOT NULL": [True, False, False, True],
    "m IS NULL OR l[1] IS NULL": [False, True, True, False],
    "map_keys(m)": [["k", "j"], [], None, ["K"]],
    "map_values(mp)": [[P2], [None, P0], None, []],
    "'j' = ANY (map_keys(m))": [True, False, None, False],
    "ARRAY[cardinality(m), cardinality(l), cardinality(ll)]": [[2, 3, 2], [0, 0, 3], [None] * 3, [1, 1, 0]],
    "CASE WHEN id < 3 THEN m END": [M1, {}, None, None],
    "CASE WHEN id = 1 THEN l[3] ELSE ROW(id, NULL) END": [P2, *({"x": id, "label": None} for id in (2, 3, 4))],
    "coalesce(s.p, ROW('2', 't\"wo'))": [P1, P2, P2, P1],
    "coalesce(m, '{\"z\": 0}')": [M1, {}, {"z": 0}, {"K": 4}],
    "coalesce(ll, ARRAY[ARRAY[id], ARRAY[]])": [[[1, 2], [3]], [[], None, [None]], [[3], []], []],
    "ROW(id, m)": [{"f1": id, "f2": m} for id, m in enumerate([M1, {}, None, {"K": 4}], 1)],
    "ARRAY[s.p, l[1]]": [[P1, P1], [None, None], [None, None], [P1, P0]],
    "s.p::STRUCT<label text, z int, x numeric(2,1)>": [{**P1, "z": None}, None, None, {**P1, "z": None}],
    "ROW(s.p)::STRUCT<q STRUCT<n bigint, t text>>": [
        {"q": q} for q in ({"n": 1, "t": "one"}, None, None, {"n": 1, "t": "one"})
    ],
    "ll::text[][]": [[["1", "2"], ["3"]], [[], None, [None]], None, []],
    "s.p = ROW(1, 'one')": [True, None, None, True],
    "l[1] = ROW(NULL, NULL)": [False, None, None, True],
    "l[1] <> s.p": [False, None, None, True],
    "l[1] IN (ROW(NULL, NULL), ROW(5, 'x'))": [False, None, None, True],
    "l[1] IS DISTINCT FROM s.p": [False, False, False, True],
    "ROW(id, s.a) <> ROW(2, 1)": [True, None, True, True],
    "ROW(s.a, l[1].x) IS NULL": [False, True, True, False],
    "lag(m) OVER (ORDER BY id)": [None, M1, {}, None],
    "(SELECT u.mp FROM nested.t u WHERE u.id = 1)": [{"7": P2}] * 4,
}
QUERIES = {
    "SELECT (s).*, (l[3]).* FROM nested.t WHERE m['k'] = 1": [(1, P1, 2, 't"wo')],
    "SELECT s.a, count(m) FROM nested.t GROUP BY s.a ORDER BY s.a": [(1, 2), (None, 1)],
    "SELECT s, min(id), count(*) FROM nested.t GROUP BY s ORDER BY 2": [(S1, 1, 2), (S2, 2, 1), (None, 3, 1)],
    "SELECT count(DISTINCT s), count(DISTINCT ll) FROM nested.t": [(2, 3)],
    "SELECT a.id, b.id FROM nested.t a JOIN nested.t b ON a.s = b.s AND a.id <= b.id ORDER BY 1, 2": [
        (1, 1),
        (1, 4),
        (2, 2),
        (4, 4),
    ],
    "SELECT id FROM nested.t WHERE s IN (SELECT s FROM nested.t WHERE id IN (2, 3))": [(2,)],
    "SELECT id FROM nested.t WHERE s NOT IN (SELECT s FROM nested.t WHERE id = 1)": [(2,)],
    "SELECT s FROM nested.t WHERE id <> 3 EXCEPT ALL SELECT s FROM nested.t WHERE id < 3": [(S1,)],
    "SELECT b.m, b.s FROM nested.t a LEFT JOIN nested.t b ON a.id = b.id + 3 ORDER BY a.id OFFSET 2": [
        (None, None),
        (M1, S1),
    ],
    "SELECT array_agg(m ORDER BY id), array_agg(s.p ORDER BY id DESC) FROM nested.t WHERE id < 4": [
        ([M1, {}, None], [None, None, P1])
    ],
    "SELECT id, m FROM nested.t WHERE id = 1 UNION ALL SELECT 5, map(ARRAY['n'], ARRAY[5]) ORDER BY 1": [
        (1, M1),
        (5, {"n": 5}),
    ],
    "SELECT * FROM (VALUES (1, ROW(1, NULL)), (2, ROW(2.5, true)), (3, NULL)) AS v ORDER BY 1": [
        (1, {"f1": 1, "f2": None}),
        (2, {"f1": 2.5, "f2": True}),
        (3, None),
    ],
    "SELECT s.id FROM nested.t AS s WHERE s.s.a = 1 ORDER BY 1": [(1,), (4,)],
}
REFUSED = {
    "SELECT id FROM nested.t ORDER BY s": "0A000",
    "SELECT m FROM nested.t GROUP BY m": "0A000",
    "SELECT DISTINCT ROW(m) FROM nested.t": "0A000",
    "SELECT m = m FROM nested.t": "0A000",
    "SELECT ROW(id::real) = s.p FROM nested.t": "42883",
    "SELECT array_agg(DISTINCT s) FROM nested.t": "0A000",
    f"SELECT NULL::int{'[]' * 25}": "54000",
    "SELECT max(s) FROM nested.t": "42883",
    "SELECT s.nothing FROM nested.t": "42703",
    "SELECT nothing.a FROM nested.t": "42P01",
    "SELECT (id).a FROM nested.t": "42804",
    "SELECT s[1] FROM nested.t": "42804",
    "SELECT m[1] FROM nested.t": "42804",
    "SELECT coalesce(s, m) FROM nested.t": "42804",
    "SELECT s::STRUCT<a int, b int> FROM nested.t": "42846",
    "SELECT NULL::STRUCT<a int, A int>": "42701",
    "SELECT map(ARRAY['a', 'a'], ARRAY[1, 2])": "22023",
    "SELECT map(ARRAY['a', NULL], ARRAY[1, 2])": "22023",
    "SELECT map(ARRAY['a'], ARRAY[1, 2])": "22023",
    """SELECT '{"1": 1, "01": 2}'::MAP<int, int>""": "22023",
    """SELECT '{"b": 1}'::STRUCT<a int>""": "22P02",
    """SELECT '{"a": 1.5}'::STRUCT<a int>""": "22P02",
    """SELECT '{"a": [1]}'::STRUCT<a text>""": "22P02",
    """SELECT '{"a": 1'::STRUCT<a int>""": "22P02",
    """SELECT '{"a": 100}'::STRUCT<a numeric(2)>""": "22003",
}


@pytest.fixture(scope="module", autouse=True)
def table(lake, server):
    """PyIceberg writes and reads a NULL list or map of structs as an empty one, so it leaves that row to the server."""
    lake.write("nested.t", ROWS.filter(pc.field("id") != 3), files=2)
    with server.client() as client:
        client.rows("INSERT INTO nested.t (id) VALUES (3)")


@pytest.fixture
def target(client):
    name = f"nested.t{uuid.uuid4().hex}"
    columns = "id int, s STRUCT<n numeric(3,1), day date>, m MAP<string, ARRAY<STRUCT<n long>>>, ll int[][]"
    client.rows(f"CREATE TABLE {name} ({columns})")
    return name


WRITTEN = ({"n": 1.3, "day": "2024-02-29"}, {"k": [{"n": 2**53 + 1}, None], "e": []}, [[1, None], []])


@pytest.mark.parametrize("expression", VALUES)
def test_expressions(pinned, expression):
    assert pinned.rows(f"SELECT {expression} FROM nested.t ORDER BY id") == [(value,) for value in VALUES[expression]]


@pytest.mark.parametrize("sql", QUERIES)
def test_queries(pinned, sql):
    assert pinned.rows(sql) == QUERIES[sql]


def test_what_has_no_one_meaning_is_refused(client):
    for sql, sqlstate in REFUSED.items():
        client.refusal(sql, sqlstate)


def test_what_duckdb_declines_is_routed_past_it(client):
    sql = "SELECT map(ARRAY[id], ARRAY[s.a]), m::text, mp[7000000000] FROM nested.t WHERE id = 1"
    assert client.rows(sql) == [({"1": 1}, '{"k":1,"j":null}', None)]
    client.pin("duckdb")
    client.refusal(sql, "0A000")


def test_in_with_a_subquery_can_be_null(client):
    for value in ("s", "s.a"):
        sql = f"SELECT id FROM nested.t WHERE id > 2 AND ({value} IN (SELECT {value} FROM nested.t)) IS NULL"
        assert client.rows(sql) == [(3,)]


def test_a_type_cannot_grow_without_bound(client):
    doubling = "".join(f", q{n + 1} AS (SELECT ROW(x, x) AS x FROM q{n})" for n in range(20))
    client.refusal(f"WITH q0 AS (SELECT 1 AS x){doubling} SELECT x FROM q20", "54000")


def test_names_of_members_stay_names(pinned):
    name = """it's "x" int), y"""
    quoted = '"{}"'.format(name.replace('"', '""'))
    sql = f"SELECT r, r.{quoted} FROM (SELECT ROW(id)::STRUCT<{quoted} int> AS r FROM nested.t WHERE id = 2) AS u"
    assert pinned.rows(sql) == [({name: 2}, 2)]


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
def test_they_travel_as_json(pinned, binary):
    cursor = pinned.connection.execute("SELECT s, m, l, ll, ll[1] FROM nested.t WHERE id = 1", binary=binary)
    assert [column.type_code for column in cursor.description] == [114, 114, 114, 114, 1007]
    assert cursor.fetchall() == [(S1, M1, [P1, None, P2], [[1, 2], [3]], [1, 2])]


def test_scalars_within_are_spelled_as_by_to_json(client):
    spellings = {
        "numeric(3,2)": "1.50",
        "double precision": '"NaN"',
        "float8": "1e+100",
        "real": '"-Infinity"',
        "boolean": "true",
        "bytea": r'"\\x00ff"',
        "text": r'"a\"\\\n\u0001/é"',
        "uuid": '"f79c3e09-677c-4bbd-a479-3f349cb785e7"',
        "date": '"0044-03-15 BC"',
        "time": '"01:02:03.5"',
        "timestamp": '"0044-03-15T01:02:03 BC"',
        "timestamptz": '"2024-01-01T09:00:00.25+09:00"',
        "interval": '"1 day 02:00:00"',
    }
    client.rows("SET TIME ZONE 'Asia/Tokyo'")
    for sql, spelling in spellings.items():
        key = spelling if spelling.startswith('"') else f'"{spelling}"'
        document = f"{{{key}:{spelling}}}"
        assert client.value(f"SELECT '{document}'::MAP<{sql}, {sql}>::text") == document


def test_flight_keeps_them_as_arrow(flight):
    with flight.connection.execute("SELECT * FROM nested.t ORDER BY id") as cursor:
        assert cursor.fetch_arrow_table().equals(ROWS)


def test_constructors_and_json_make_values_to_store(pinned, target):
    made = f"ROW(1.25, '2024-02-29'), map(ARRAY['k', 'e'], ARRAY[ARRAY[ROW({2**53 + 1}), NULL], ARRAY[]])"
    documents = ", ".join(f"'{json.dumps(value)}'" for value in WRITTEN)
    pinned.rows(f"INSERT INTO {target} VALUES (1, {made}, ARRAY[[0.5, NULL], []]), (2, {documents})")
    assert pinned.rows(f"SELECT s, m, ll FROM {target}") == [WRITTEN] * 2
    pinned.rows(f"UPDATE {target} SET s = ROW(s.n * id, NULL), m = NULL WHERE id = 2")
    assert pinned.rows(f"SELECT s, m FROM {target} WHERE id = 2") == [({"n": 2.6, "day": None}, None)]


def test_assignments_convert_as_in_postgres(client, target):
    for values, sqlstate in [
        ("(s) VALUES (ROW(1))", "42804"),
        ("(s) VALUES (ROW(1, 'a'::text))", "42804"),
        ("(s) VALUES (ROW(1, 'a'))", "22007"),
        ("(s) VALUES (ROW(99.95, NULL))", "22003"),
        ("(ll) VALUES (ARRAY[1])", "42804"),
        ("(id) VALUES (true)", "42804"),
        ("(id) VALUES (2147483648)", "22003"),
    ]:
        client.refusal(f"INSERT INTO {target} {values}", sqlstate)


def test_parameters_and_copy_take_json(server, client, target):
    insert = f"INSERT INTO {target} (s, m, ll) VALUES "
    for mark, wrap in [("%t", json.dumps), ("%t", Jsonb), ("%b", Json), ("%b", Jsonb)]:
        client.connection.execute(f"{insert} ({mark}, {mark}, {mark})", [wrap(value) for value in WRITTEN])
    with client.connection.cursor().copy(f"COPY {target} (s, m, ll) FROM STDIN") as copy:
        copy.write_row([json.dumps(value) for value in WRITTEN])

    async def infer():
        connection = await asyncpg.connect(server.dsn())
        try:
            statement = await connection.prepare(
                f"{insert} (ROW($1, '2024-02-29'), $2, ARRAY[ARRAY[$3, NULL], ARRAY[]])"
            )
            assert [parameter.oid for parameter in statement.get_parameters()] == [1700, 114, 23]
            await statement.fetch("1.3", json.dumps(WRITTEN[1]), 1)
        finally:
            await connection.close()

    asyncio.run(infer())
    assert client.rows(f"SELECT s, m, ll FROM {target}") == [WRITTEN] * 6


def test_flight_parameters_are_arrow_or_json(server, client, target):
    with server.client("flight") as flight, flight.connection.cursor() as cursor:
        rows = [WRITTEN, [json.dumps(value) for value in WRITTEN]]
        for row in rows:
            cursor.executemany(f"INSERT INTO {target} (s, m, ll) VALUES (?, ?, ?)", [row])
    assert client.rows(f"SELECT s, m, ll FROM {target}") == [WRITTEN] * 2


def test_a_table_can_be_made_of_them(lake, client):
    client.rows("CREATE TABLE nested.again AS SELECT * FROM nested.t WHERE id <> 3")
    assert read_back(lake.catalog.load_table("nested.again")).to_pylist() == ROWS.take([0, 1, 3]).to_pylist()
