"""Choosing a group, its queue and limits, and the admin's rules."""

import os
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest

from .harness.pending import ENDLESS, Pending
from .harness.process import run
from .harness.served import Served
from .harness.server import Login, serve, write_config
from .harness.wait import wait_for

ANA, BO, SPY, BOT = (Login(name, "secret") for name in ("ana", "bo", "spy", "bot_1"))
COUNT = "SELECT count(*) FROM demo.nums"
MASK = 'mask = {{ "lake.demo.nums.n" = "{}" }}'
GROUPS = {
    "narrow": "max_concurrent = 1\nmax_queued = 3",
    "impatient": 'max_concurrent = 1\nqueue_timeout = "50ms"',
    "brief": 'statement_timeout = "200ms"',
    "small": 'memory = "8MiB"',
    "ruled": "",
    "fusion": 'engines = ["datafusion"]',
    "readers": "guards = { read_only = true }",
    "spies": f'guards = {{ read_only = true, max_scan = "1GiB", {MASK.format("null")} }}',
    "stricter": f'guards = {{ read_only = true, max_scan = "1MiB", {MASK.format("null")} }}',
    "writable": f'guards = {{ max_scan = "1GiB", {MASK.format("null")} }}',
    "costlier": f'guards = {{ read_only = true, max_scan = "2GiB", {MASK.format("null")} }}',
    "unlimited": f"guards = {{ read_only = true, {MASK.format('null')} }}",
    "hashed": f'guards = {{ read_only = true, max_scan = "1GiB", {MASK.format("hash")} }}',
    "unmasked": 'guards = { read_only = true, max_scan = "1GiB" }',
}
CONFIG = (
    "".join(
        f'[groups.{name}]\n{keys}\n[[selectors]]\ntag = "{name}"\ngroup = "{name}"\n' for name, keys in GROUPS.items()
    )
    + """
[[selectors]]
application_name = "dbt*"
group = "fusion"
[[selectors]]
protocol = "flight"
group = "readers"
[[selectors]]
user = "bot_*"
group = "readers"

[[rules]]
groups = ["ruled"]
shape = "join"
exclude = ["duckdb"]
[[rules]]
groups = ["ruled", "fusion"]
tables = "lake.demo.*"
scan_over = "1B"
pin = "duckdb"
[[rules]]
groups = ["ruled"]
scan_under = "1GiB"
exclude = ["duckdb"]

[users]
ana = { password = "secret" }
bo = { password = "secret" }
bot_1 = { password = "secret" }
spy = { password = "secret", group = "spies" }
"""
)


@pytest.fixture(scope="module")
def server(lake, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("groups"), lake.config() + CONFIG) as server:
        yield server


@pytest.fixture
def join(server):
    """Opens sessions with a tag. Their queries end with the test."""
    with ExitStack() as stack:

        def join(tag, login=ANA, protocol="postgres"):
            client = stack.enter_context(server.client(protocol, login=login))
            client.rows(f"SET icepilot.tag = '{tag}'")
            return client

        yield join
    wait_for("every slot to be free", lambda: server.metric("icepilot_group_running") == 0)


def group_of(client):
    return client.value("SHOW icepilot.group")


def occupy(server, client):
    blocker = Pending(client, ENDLESS)
    wait_for("the slot to be taken", lambda: server.metric("icepilot_group_running") == 1)
    return blocker


def enqueue(server, client, sql):
    before, pending = server.metric("icepilot_queue_waiting"), Pending(client, sql)
    wait_for("the query to queue", lambda: server.metric("icepilot_queue_waiting") == before + 1)
    return pending


@pytest.mark.parametrize(
    ("login", "protocol", "tag", "group"),
    [
        (ANA, "postgres", "", "default"),
        (ANA, "postgres", "unknown", "default"),
        (ANA, "postgres", "fusion", "fusion"),
        (ANA, "flight", "", "readers"),
        (ANA, "flight", "fusion", "readers"),
        (ANA, "flight", "unmasked", "unmasked"),
        (BOT, "postgres", "", "readers"),
        (BOT, "postgres", "fusion", "readers"),
        (SPY, "postgres", "stricter", "stricter"),
        (SPY, "flight", "", "spies"),
    ],
)
def test_the_first_selector_that_keeps_the_guards_chooses_the_group(join, login, protocol, tag, group):
    client = join(tag, login, protocol)
    assert group_of(client) == client.observe(COUNT)[1]["group_name"] == group


@pytest.mark.parametrize("tag", ["fusion", "writable", "costlier", "unlimited", "hashed", "unmasked"])
def test_a_tag_cannot_weaken_any_guard(server, join, tag):
    client = join(tag, SPY)
    assert group_of(client) == "spies"
    assert client.value("SELECT count(n) FROM demo.nums") == 0
    with psycopg.connect(server.dsn(SPY), application_name="dbt", options=f"-c icepilot.tag={tag}") as connection:
        assert connection.execute("SHOW icepilot.group").fetchall() == [("spies",)]


def test_the_group_follows_the_settings(join):
    client = join("")
    for sql, group in [
        ("SET application_name = 'dbt-1.9'", "fusion"),
        ("SET icepilot.tag = 'narrow'", "narrow"),
        ("BEGIN", "narrow"),
        ("SAVEPOINT before", "narrow"),
        ("SET LOCAL icepilot.tag = 'readers'", "readers"),
        ("ROLLBACK TO before", "narrow"),
        ("SET LOCAL icepilot.tag = 'readers'", "readers"),
        ("COMMIT", "narrow"),
        ("RESET icepilot.tag", "fusion"),
        ("RESET ALL", "default"),
    ]:
        client.rows(sql)
        assert group_of(client) == group, sql
    client.refusal("SET icepilot.group = 'fusion'", "55P02")


def test_a_write_is_checked_in_the_group_where_it_runs(join):
    join("").refusal("SET icepilot.tag = 'readers'; DELETE FROM demo.nums WHERE false", "25006")


def test_the_served_catalog_keeps_the_guards_of_a_selected_user(server):
    assert "read-only" in Served(server, BOT).refusal(403, "POST", "namespaces", {"namespace": ["bots"]})


def test_users_take_turns(server, join):
    blocker = occupy(server, join("narrow"))
    first, second = (enqueue(server, join("narrow"), sql) for sql in (COUNT, ENDLESS))
    late = enqueue(server, join("narrow", BO), COUNT)
    assert join("narrow").value("SELECT count(*) >= 0 FROM icepilot.queries")
    assert join("").value(COUNT) == 500
    assert (blocker.cancel(), first.outcome(), late.outcome(), second.cancel()) == ("57014", "500", "500", "57014")


def test_a_full_queue_turns_away_the_user_with_the_most_in_it(server, join):
    refused = server.metric("icepilot_queue_refused_total")
    blocker = occupy(server, join("narrow"))
    first, second, third = (enqueue(server, join("narrow"), COUNT) for _ in range(3))
    assert 'queue of group "narrow" is full' in join("narrow").refusal(COUNT, "53000")
    other = Pending(join("narrow", BO), COUNT)
    assert third.outcome() == "53000"
    assert server.metric("icepilot_queue_refused_total") == refused + 2
    assert first.cancel() == "57014"
    wait_for("the cancelled query to leave", lambda: server.metric("icepilot_queue_waiting") == 2)
    assert (blocker.cancel(), second.outcome(), other.outcome()) == ("57014", "500", "500")


@pytest.mark.parametrize("sql", [COUNT, f"EXPLAIN ANALYZE {COUNT}", f"CREATE TABLE demo.never AS {COUNT}"])
def test_a_wait_in_the_queue_times_out(server, join, sql):
    client, blocker = join("impatient"), occupy(server, join("impatient"))
    assert 'after 50ms in the queue of group "impatient"' in client.refusal(sql, "57014")
    assert blocker.cancel() == "57014"


def test_a_query_on_a_temporary_table_needs_a_slot(server, join):
    client = join("impatient")
    client.rows("CREATE TEMP TABLE mine (n int)")
    blocker = occupy(server, join("impatient"))
    assert "in the queue" in client.refusal("SELECT * FROM mine", "57014")
    assert blocker.cancel() == "57014"


@pytest.mark.parametrize("own", ["0", "1h"])
def test_a_session_cannot_raise_the_statement_timeout(join, own):
    client = join("brief")
    client.rows(f"SET statement_timeout = '{own}'")
    assert "statement timeout" in client.refusal(ENDLESS, "57014")


def test_the_memory_limit_binds_its_group_alone(join, engine):
    sql = "SELECT cardinality(array_agg(a.n * b.n + c.n)) FROM demo.nums a, demo.nums b, demo.nums c WHERE c.n <= 16"
    small, other = join("small"), join("")
    small.pin(engine)
    other.pin(engine)
    small.refusal(sql, "53200")
    assert other.value(sql) == 4_000_000
    assert small.value(COUNT) == 500


@pytest.mark.parametrize(
    ("tag", "sql", "engine", "rules"),
    [
        ("ruled", "SELECT sum(n) FROM demo.nums", "duckdb", ["rule 2: pins the query to duckdb"]),
        ("ruled", COUNT, "datafusion", ["rule 3: excludes duckdb"]),
        (
            "ruled",
            "SELECT count(*) FROM demo.nums a, demo.nums b",
            "datafusion",
            ["rule 1: excludes duckdb", "rule 3: excludes duckdb"],
        ),
        ("ruled", "SELECT max(id) FROM shop.orders", "datafusion", ["rule 3: excludes duckdb"]),
        ("fusion", "SELECT sum(n) FROM demo.nums", "datafusion", []),
    ],
)
def test_rules_apply_in_order_up_to_the_first_pin(join, tag, sql, engine, rules):
    client = join(tag)
    assert client.observe(sql)[1]["engine"] == engine
    assert [line for line in client.explain(sql).splitlines() if line.startswith("rule ")] == rules


def test_a_session_cannot_pin_past_a_rule(join):
    client = join("ruled")
    client.pin("duckdb")
    assert "rule 3 excludes duckdb" in client.refusal(COUNT, "0A000")


def test_a_low_priority_group_works_on_idle_threads(lake, tmp_path, engine):
    def ticks(is_idle):
        stats = [(task / "stat").read_text().rpartition(")")[2].split() for task in tasks.iterdir()]
        return sum(int(stat[11]) for stat in stats if (int(stat[38]) == os.SCHED_IDLE) == is_idle)

    config = f'[groups.default]\npriority = "low"\nengines = ["{engine}"]\n[groups.other]\n'
    with serve(tmp_path, lake.config() + config) as server, server.client() as client:
        tasks, blocker = Path(f"/proc/{server.process.child.pid}/task"), occupy(server, client)
        idle, others = ticks(True), ticks(False)
        wait_for("the query to work", lambda: ticks(True) >= idle + 10)
        assert ticks(False) - others < 5
        assert blocker.cancel() == "57014"


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        (
            "[groups.default.guards]\nread_only = true\n[groups.few.guards]\nmax_rows = 5\n"
            '[[selectors]]\nuser = "bot_*"\ngroup = "few"',
            'would not give "bot_*" the guards of group "few"',
        ),
        ('[[selectors]]\ngroup = "default"', "a selector needs a `user`"),
        ('[[selectors]]\ntag = "x"\ngroup = "nope"', 'group "nope" is not defined'),
        ('[[selectors]]\nprotocol = "ftp"\ngroup = "default"', "unknown value `ftp`"),
        ('[[rules]]\nshape = "join"', "either `pin` or `exclude`"),
        ('[[rules]]\npin = "nope"', 'engine "nope" is not defined'),
        ('[[rules]]\npin = "duckdb"\ngroups = []', "at least one group"),
        ('[[rules]]\npin = "duckdb"\ntables = "orders"', "must be a full name"),
        ('[[rules]]\npin = "duckdb"\nscan_over = "2GB"\nscan_under = "1GB"', "must be less than"),
        ('[groups.g]\nstatement_timeout = "0s"', "must be more than zero"),
        ('[groups.g]\npriority = "urgent"', "unknown value `urgent`"),
    ],
)
def test_a_mistake_in_the_config_is_named(tmp_path, config, problem):
    assert problem in run(tmp_path, "check", "--config", write_config(tmp_path, config)).stderr
