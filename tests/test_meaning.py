"""Every engine gives a query PostgreSQL's meaning, or refuses it."""

import datetime as dt
import json

import psycopg
import pyarrow as pa
import pytest

from .cases import CASES, DATA, ask, judge
from .harness.deployment import CLUSTERS

# These also have the result's type oids, and some have values for `$1` and on.
MORE_CASES = [json.loads(line) for line in (DATA / "postgres-more.jsonl").read_text().splitlines()]
LEAST_ANSWERED = {"datafusion": 0.92, "duckdb": 0.92, "trino": 0.85, "spark": 0.85}
SAMPLE_STEP = 8


class CaseConnection:
    """Sends a case's parameters with its query, and keeps the types of the result."""

    def __init__(self, connection, case):
        self.cursor, self.case, self.types = psycopg.RawCursor(connection), case, None

    def execute(self, sql):
        self.cursor.execute(sql, self.case.get("parameters") if sql == self.case["sql"] else None)
        self.types = [column.type_code for column in self.cursor.description or []]
        return self.cursor


def refusals(server, engine, cases):
    """Fails on any wrong answer."""
    wrong, refused = [], []
    for case in cases:
        with server.client(engine=engine) as client:
            connection = CaseConnection(client.connection, case)
            answer = ask(connection, case)
        outcome = judge(case, answer)
        if outcome == "refused":
            refused.append(one_line(case))
        elif outcome == "wrong":
            expected = {key: case[key] for key in ("columns", "rows", "error") if key in case}
            wrong.append(f"{case['sql']}\n  expected {expected}\n  got      {answer}")
        elif "types" in case and connection.types != case["types"]:
            wrong.append(f"{case['sql']}\n  expected the types {case['types']}\n  got {connection.types}")
    if wrong:
        pytest.fail("\n".join([f"{len(wrong)} wrong:", *wrong]), pytrace=False)
    return refused


def one_line(case):
    return " ".join(case["sql"].split())


def listed_refusals(engine):
    return (DATA / f"refused-{engine}.txt").read_text().splitlines()


@pytest.mark.clusters
def test_no_answer_differs_from_postgres(host, engine, request):
    refused = refusals(host, engine, CASES + MORE_CASES)
    if request.config.getoption("--update-refused"):
        (DATA / f"refused-{engine}.txt").write_text("".join(f"{sql}\n" for sql in refused))
    assert refused == listed_refusals(engine), "if this change is meant, run with --update-refused"


@pytest.mark.parametrize("engine", CLUSTERS)
def test_a_sample_has_postgres_answers_on_a_cluster(host, engine):
    sample, listed = (CASES + MORE_CASES)[::SAMPLE_STEP], listed_refusals(engine)
    assert refusals(host, engine, sample) == [sql for sql in map(one_line, sample) if sql in listed]


@pytest.mark.parametrize("engine", LEAST_ANSWERED)
def test_each_engine_answers_enough(engine):
    listed = listed_refusals(engine)
    assert sum(one_line(case) not in listed for case in CASES) / len(CASES) >= LEAST_ANSWERED[engine]


@pytest.mark.parametrize("name", ["server", pytest.param("cluster_server", marks=pytest.mark.full)])
def test_routing_answers_nearly_all(request, name):
    assert 1 - len(refusals(request.getfixturevalue(name), None, CASES)) / len(CASES) >= 0.98


@pytest.fixture(scope="module", autouse=True)
def tables(lake):
    lake.write("meaning.gaps", pa.table({"x": [1, None, 2]}))
    row = {
        "x": pa.array([100_000], pa.int32()),
        "ts": pa.array([dt.datetime(2024, 3, 10, 3, 30)], pa.timestamp("us", "UTC")),
        "a": pa.array([[10, 20, 30]], pa.list_(pa.int32())),
        "i": pa.array([2], pa.int32()),
        "d": [dt.date(2024, 3, 10)],
        "s": ["a_b"],
    }
    lake.write("meaning.one", pa.table(row))


# Constants may be folded before an engine sees them, so each is asked of a stored column too.
@pytest.mark.clusters
@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT 7/2, -7/2", (3, -3)),
        ("SELECT 7/i, -7/i FROM meaning.one", (3, -3)),
        ("SELECT x FROM meaning.gaps ORDER BY x DESC LIMIT 1", (None,)),
        (
            "SELECT date_trunc('day', timestamptz '2024-03-10 03:30+00' AT TIME ZONE 'America/New_York')",
            (dt.datetime(2024, 3, 9),),
        ),
        ("SELECT CAST(2.7 AS int)", (3,)),
        ("SELECT CAST(i + 0.7 AS int) FROM meaning.one", (3,)),
        (r"SELECT 'a_b' LIKE 'a\_b', 'axb' LIKE 'a\_b'", (True, False)),
        (r"SELECT s LIKE 'a\_b' FROM meaning.one", (True,)),
        ("SELECT extract(dow FROM DATE '2024-03-10')", (0,)),
        ("SELECT extract(dow FROM d) FROM meaning.one", (0,)),
        ("SELECT a[i], a[4], a[-1] FROM meaning.one", (20, None, None)),
    ],
)
def test_where_engines_disagree_postgres_decides(pinned, sql, expected):
    assert pinned.rows(sql) == [expected]


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "Pacific/Apia", "Asia/Kathmandu"])
def test_named_zones_have_postgres_offsets_in_every_century(pinned, oracle, zone):
    moments = (
        "SELECT timestamp '1800-01-01' + n * interval '293 days 7 hours' + id * interval '500 hours' AS t "
        "FROM shop.customers, generate_series(1, 600) n"
    )
    sql = f"SELECT t AT TIME ZONE '{zone}', t AT TIME ZONE 'UTC' AT TIME ZONE '{zone}' FROM ({moments}) m ORDER BY t"
    oracle.check(pinned, sql, ordered=True)


@pytest.mark.clusters
def test_integer_overflow_is_an_error(pinned):
    pinned.refusal("SELECT x * x FROM meaning.one", "22003")
