"""Results are used again only where a new run would give the same."""

import re
import uuid
from contextlib import ExitStack, closing

import pyarrow as pa
import pytest

from .harness.clients import tagged
from .harness.pending import ENDLESS, Pending
from .harness.server import serve
from .harness.wait import wait_for

GROUPS = {
    "masked": 'guards = { mask = { "lake.demo.nums.n" = "null" } }',
    "frugal": 'guards = { max_scan = "1B" }',
    "fresh": "result_cache = false",
    "narrow": "max_concurrent = 1",
}
CONFIG = '[result_cache]\nsize = "4MiB"\nmax_result = "2MiB"\n' + "".join(
    f'[groups.{name}]\n{keys}\n[[selectors]]\ntag = "{name}"\ngroup = "{name}"\n' for name, keys in GROUPS.items()
)
SUM = "SELECT sum(n) FROM demo.nums"


@pytest.fixture(scope="module")
def server(lake, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("cached"), lake.config() + CONFIG) as server:
        yield server


@pytest.fixture
def connect(server):
    with ExitStack() as stack:
        yield lambda protocol="postgres": stack.enter_context(server.client(protocol, cached=True))
    wait_for("no running query", lambda: server.metric("icepilot_queries_running") == 0)


@pytest.fixture
def client(connect):
    return connect()


@pytest.fixture
def table(lake):
    name = f"cached.t{uuid.uuid4().hex}"
    lake.write(name, pa.table({"n": [1, 2, 3]}))
    return name


def ask(client, sql):
    """The rows, and whether they came from the cache."""
    rows, record = client.observe(sql)
    return rows, record["engine"] == "cache"


def lookups(server, outcome):
    found = re.search(rf'icepilot_result_cache_lookups_total{{outcome="{outcome}"}} (\d+)', server.get("/metrics"))
    return int(found[1]) if found else 0


def test_a_repeated_query_reads_nothing(server, connect, table, protocol):
    client, sql, hits = connect(protocol), f"SELECT n FROM {table} WHERE n > 1 ORDER BY n", lookups(server, "hit")
    assert "result cache: miss" in client.explain(sql)
    assert ask(connect(), sql) == ([(2,), (3,)], False)
    assert "result cache: hit" in client.explain(sql)
    rows, record = client.observe(sql.lower())
    assert rows == [(2,), (3,)]
    assert [record[name] for name in ("engine", "rows", "files_scanned", "bytes_scanned")] == ["cache", 2, 0, 0]
    assert lookups(server, "hit") == hits + 1


@pytest.mark.parametrize(
    "change",
    [
        "INSERT INTO {} VALUES (4)",
        "UPDATE {} SET n = n + 1",
        "DELETE FROM {} WHERE n = 2",
        "TRUNCATE {}",
        "ALTER TABLE {} ADD COLUMN m int",
        "ALTER TABLE {} RENAME COLUMN n TO m",
        "ALTER TABLE {} ADD COLUMN m bigint; ALTER TABLE {} DROP COLUMN n; ALTER TABLE {} RENAME COLUMN m TO n",
        "DROP TABLE {}; CREATE TABLE {} AS SELECT 7::bigint AS n",
    ],
)
def test_a_change_is_seen_at_once(server, client, table, change):
    sql = f"SELECT * FROM {table} ORDER BY 1"
    before = client.records(sql)
    assert ask(client, sql)[1]
    with server.client() as writer:
        for statement in change.replace("{}", table).split(";"):
            writer.rows(statement)
        assert client.records(sql) == writer.records(sql) != before


def test_another_writers_commit_is_seen_and_the_past_stays(lake, client, table):
    written, sql = lake.catalog.load_table(table), f"SELECT count(*) FROM {table}"
    past = f"{sql} FOR VERSION AS OF {written.current_snapshot().snapshot_id}"
    assert client.value(sql) == 3
    written.append(pa.table({"n": [4]}))
    assert [ask(client, each) for each in (sql, past, sql, past)] == [
        ([(4,)], False),
        ([(3,)], False),
        ([(4,)], True),
        ([(3,)], True),
    ]


def test_uncommitted_writes_stay_in_their_transaction(connect, table):
    writer, other, sql = connect(), connect(), f"SELECT count(*) FROM {table}"
    for statement, own, seen in [
        ("BEGIN", 3, 3),
        (f"INSERT INTO {table} VALUES (4)", 4, 3),
        ("SAVEPOINT four", 4, 3),
        (f"INSERT INTO {table} VALUES (5)", 5, 3),
        ("ROLLBACK TO four", 4, 3),
        (f"DELETE FROM {table} WHERE n < 3", 2, 3),
        ("COMMIT", 2, 2),
    ]:
        writer.rows(statement)
        assert (writer.value(sql), other.value(sql)) == (own, seen), statement


@pytest.mark.parametrize(
    "values",
    [
        ("1", "2"),
        ("1.5", "'1.5'"),
        ("0::float8", "'-0'::float8"),
        ("ARRAY['a, b']", "ARRAY['a', 'b']"),
        ("NULL::int", "NULL::text"),
        ("1 AS a", "1 AS b"),
        ("(SELECT max(n) FROM demo.nums)", "(SELECT min(n) FROM demo.nums)"),
        ("sum(n) OVER (ORDER BY n)", "sum(n) OVER (ORDER BY n DESC)"),
    ],
)
def test_queries_that_differ_do_not_share(client, table, values):
    queries = [f"SELECT {value} FROM {table}" for value in values]
    assert [ask(client, sql)[1] for sql in queries * 2] == [False, False, True, True]


def test_parameters_and_settings_are_part_of_the_key(client, table):
    for n in (1, 2, 1):
        assert client.connection.execute(f"SELECT n FROM {table} WHERE n = %s", [n]).fetchall() == [(n,)]
    for zone, hour in [("UTC", "00"), ("Asia/Tokyo", "09")]:
        client.rows(f"SET TimeZone = '{zone}'")
        assert client.value(f"SELECT to_timestamp(n)::text FROM {table} WHERE n = 1")[11:13] == hour


def test_guards_hold_after_another_group_has_run_the_query(client):
    assert client.value(SUM) == 125250
    client.rows("SET icepilot.tag = 'masked'")
    assert [ask(client, SUM) for _ in range(2)] == [([(None,)], False), ([(None,)], True)]
    client.rows("SET icepilot.tag = 'frugal'")
    client.refusal(SUM, "53400")


@pytest.mark.parametrize(
    ("setting", "sql", "why"),
    [
        ("icepilot.result_cache = off", SUM, "off for the session"),
        ("icepilot.tag = 'fresh'", SUM, "off for the group"),
        ("icepilot.engine = 'datafusion'", SUM, "pinned"),
        ("icepilot.result_cache = on", "SELECT max(n), now() FROM demo.nums", "volatile"),
        ("icepilot.result_cache = on", "SELECT max(n), current_date FROM demo.nums", "volatile"),
        ("icepilot.result_cache = on", f"{SUM} WHERE n > (SELECT random())", "volatile"),
        ("icepilot.result_cache = on", "SELECT count(*) FROM icepilot.operations", "system or metadata"),
        ("icepilot.result_cache = on", 'SELECT count(*) FROM demo."nums$snapshots"', "system or metadata"),
    ],
)
def test_some_queries_always_run(client, setting, sql, why):
    client.rows(sql)
    client.rows(f"SET {setting}")
    assert not any(ask(client, sql)[1] for _ in range(2))
    assert re.search(f"result cache: not used, .*{why}", client.explain(sql))


def test_the_setting_takes_only_a_boolean(client):
    client.refusal("SET icepilot.result_cache = 'maybe'", "22023")


def test_writes_and_explain_analyze_always_run(client, table):
    client.rows(SUM)
    for sql in (f"CREATE TABLE {table}_copy AS {SUM}", f"INSERT INTO {table} {SUM}", f"EXPLAIN ANALYZE {SUM}"):
        assert not ask(client, sql)[1]


def test_an_error_is_not_kept(client, table):
    for _ in range(2):
        sql, tag = tagged(f"SELECT 1 / (n - 2) FROM {table}")
        client.refusal(sql, "22012")
        assert client.recorded(tag)["engine"] != "cache"


def test_a_large_result_streams_whole_and_is_not_kept(client):
    sql = "SELECT repeat('x', 10000) || n::text FROM demo.nums ORDER BY n"
    assert [ask(client, sql) for _ in range(2)] == [([("x" * 10000 + str(n),) for n in range(1, 501)], False)] * 2


def test_the_oldest_results_make_room(server, client):
    queries = [f"SELECT repeat('{letter}', 2000) || n::text FROM demo.nums" for letter in "abcdef"]
    for sql in queries:
        client.rows(sql)
    assert 1 << 20 < server.metric("icepilot_result_cache_bytes") <= 4 << 20
    assert [ask(client, sql)[1] for sql in (queries[-1], queries[0])] == [True, False]


@pytest.mark.parametrize("tag", ["", "narrow"])
def test_identical_queries_share_one_run(server, connect, table, tag):
    clients, misses = [connect() for _ in range(6)], lookups(server, "miss")
    for client in clients:
        client.rows(f"SET icepilot.tag = '{tag}'")
    sql = f"SELECT sum(a.n + b.n + c.n) FROM demo.nums a, demo.nums b, {table} c"
    assert [pending.outcome() for pending in [Pending(client, sql) for client in clients]] == ["377250000"] * 6
    assert lookups(server, "miss") == misses + 1


def test_a_cancel_spares_those_who_share_the_run(server, connect):
    def wait_until(misses, waiting):
        wait_for(f"{misses} runs", lambda: lookups(server, "miss") == before + misses)
        wait_for(f"{waiting} waiting", lambda: server.metric("icepilot_result_cache_waiting") == waiting)

    before, leader = lookups(server, "miss"), Pending(connect(), ENDLESS)
    wait_until(1, 0)
    impatient, heir = Pending(connect(), ENDLESS), Pending(connect(), ENDLESS)
    wait_until(1, 2)
    assert impatient.cancel() == "57014"
    wait_until(1, 1)
    assert not leader.has_ended()
    assert leader.cancel() == "57014"
    wait_until(2, 0)
    assert not heir.has_ended()
    assert heir.cancel() == "57014"


@pytest.mark.parametrize(
    "sql", ["SELECT a.n FROM demo.nums a, demo.nums b", "SELECT a.n FROM demo.nums a, demo.nums b, demo.nums c"]
)
def test_a_client_that_stops_reading_holds_up_nobody(connect, sql):
    slow, other = connect(), connect()
    other.rows("SET statement_timeout = '60s'")
    with (
        closing(slow.connection.cursor().stream(sql)) as unread,
        closing(other.connection.cursor().stream(sql)) as rows,
    ):
        next(unread)
        assert sum(1 for _ in zip(range(50_000), rows, strict=False)) == 50_000
