"""The loop's sequence under its policies: autonomy, approvals, windows and budgets."""

import struct
from contextlib import contextmanager, suppress

import psycopg
import pytest

from .harness.lake import Lake
from .harness.layout import operations
from .harness.server import serve
from .harness.spec_table import SpecTable
from .harness.wait import wait_for
from .upkeep import (
    ACT,
    ASK,
    BY_PART,
    DAY,
    SCHEMA,
    add_files,
    add_history,
    add_orphan,
    done_to,
    fragmented,
    kinds,
    neglected,
    numbered,
    pending,
    policy,
    settle,
    wait_for_kinds,
    window,
)

SEQUENCE = ["expire", "orphans", "compact", "position_deletes", "manifests", "statistics"]


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path)


@pytest.fixture
def looping(lake, tmp_path):
    """Serves the lake under some policies, and gives the server and a client. A second use is a restart."""

    @contextmanager
    def start(*config):
        with serve(tmp_path, lake.config() + "".join(config)) as server, server.client() as client:
            yield server, client

    return start


def padded(file, size):
    """Puts a hole before the footer, which makes the file large without a row more to read."""
    contents = file.path.read_bytes()
    footer = contents[-8 - struct.unpack("<I", contents[-8:-4])[0] :]
    with file.path.open("r+b") as output:
        output.seek(size - len(footer))
        output.write(footer)
    return file.having(file_size_in_bytes=size)


def test_the_sequence_runs_in_order_and_then_rests(lake, looping):
    table = SpecTable.create(lake, "loop.t", SCHEMA, BY_PART)
    table.commit(*(table.data(numbered([n]), (0,)) for n in range(5)))
    [large] = table.commit(padded(table.data(numbered(range(10_000), 1), (1,)), 200 << 20))
    table.commit(*(table.position_deletes({large: [position]}) for position in range(5)))
    for part in range(2, 26):
        table.commit(table.data(numbered([part], part), (part,)))
    add_orphan(add_history(table, 27, seconds_ago=6 * DAY))
    join = "SELECT count(*), sum(a.id) FROM loop.t a JOIN loop.t b ON a.id = b.part"
    with looping(policy()) as (_, client):
        answer, _ = client.observe(join)

    with looping(policy(layout=ACT, retention=ACT)) as (server, client):
        wait_for_kinds(client, table, *SEQUENCE)
        settle(server, client)
        done = operations(client, "lake.loop.t")
        assert [operation["kind"] for operation in done] == SEQUENCE
        assert {(each["requested_by"], each["progress"], each["escalation"]) for each in done} == {(None, 1, None)}
        assert client.rows("SELECT * FROM icepilot.intents") == []
        assert client.rows(join) == answer
    summaries = [snapshot["summary"] for snapshot in table.metadata()["snapshots"]]
    assert {summary.get("icepilot.operation-id") for summary in summaries} >= {op["operation_id"] for op in done[2:5]}
    assert large.location in [file.location for file in table.files()]
    assert len(table.metadata()["statistics"]) == 1


LEVELS = [
    ("layout", "observe", [], [], []),
    ("layout", "suggest", ["compact"], [], []),
    ("layout", ASK, ["compact"], ["compact"], []),
    ("layout", ACT, [], [], ["compact"]),
    ("layout", "autonomous", [], [], ["compact"]),
    ("retention", "observe", [], [], []),
    ("retention", "suggest", ["expire"], [], []),
    ("retention", ASK, ["expire"], ["expire", "orphans"], []),
    ("retention", ACT, [], [], ["expire", "orphans"]),
    ("retention", "autonomous", [], [], ["expire", "orphans"]),
]


@pytest.fixture(scope="module")
def governed(tmp_path_factory):
    """By domain and level: what the loop suggested, asked for and ran on a neglected table, and the table."""
    folder = tmp_path_factory.mktemp("governed")
    lake = Lake(folder)
    tables = {(domain, level): neglected(lake, f"{domain}.{level}") for domain, level, *_ in LEVELS}
    policies = "".join(
        policy(f"lake.{domain}.{level}", check_every="500ms", **{domain: level}) for domain, level in tables
    )
    with serve(folder, lake.config() + policies) as server, server.client() as client:
        for domain, level, suggested, asked, done in LEVELS:
            table = tables[domain, level]
            wait_for_kinds(client, table, *done)
            wait_for_kinds(client, table, *suggested, status="suggested")
            wait_for("the requests", lambda table=table, asked=asked: len(pending(client, table)) >= len(asked))
        settle(server, client)
        return {
            case: (kinds(client, table, "suggested"), sorted(pending(client, table)), kinds(client, table), table)
            for case, table in tables.items()
        }


@pytest.mark.parametrize(("domain", "level", "suggested", "asked", "done"), LEVELS)
def test_autonomy_decides_what_a_check_does(governed, domain, level, suggested, asked, done):
    *reported, table = governed[domain, level]
    assert reported == [suggested, asked, done]
    assert done_to(table) == set(done)


@pytest.mark.parametrize(("domain", "kind"), [("layout", "compact"), ("retention", "expire"), ("retention", "orphans")])
def test_an_approval_lets_its_operation_run_and_no_other(lake, looping, domain, kind):
    table, other = neglected(lake, "loop.t"), neglected(lake, "loop.other")
    with looping(policy(**{domain: ASK})) as (server, client):
        id = wait_for("a request", lambda: pending(client, table).get(kind))
        client.rows(f"CALL system.approve({id})")
        wait_for_kinds(client, table, kind)
        settle(server, client)
        approval = client.rows(f"SELECT status, user_name, table_name FROM icepilot.approvals WHERE id = {id}")
    assert approval == [("used", "system:maintenance", "lake.loop.t")]
    assert (done_to(table), done_to(other)) == ({kind}, set())


def test_an_approval_covers_one_run_which_is_planned_when_it_starts(lake, looping):
    table = fragmented(lake, "loop.t")
    with looping(policy(layout=ASK)) as (_, client):
        first = wait_for("a request", lambda: pending(client, table))["compact"]
        add_files(table, 2)
        client.rows(f"CALL system.approve({first})")
        wait_for_kinds(client, table, "compact")
        assert len(table.files()) == 1

        add_files(table, 5)
        assert wait_for("another request", lambda: pending(client, table))["compact"] != first
    assert len(table.files()) == 6


def test_a_denial_holds(lake, looping):
    table = fragmented(lake, "loop.t")
    with looping(policy(layout=ASK)) as (_, client):
        client.rows(f"CALL system.deny({wait_for('a request', lambda: pending(client, table))['compact']})")
    with looping(policy(layout=ASK)) as (server, client):
        settle(server, client)
        assert client.rows("SELECT status FROM icepilot.approvals") == [("denied",)]
    assert len(table.files()) == 5


def test_after_a_denial_the_loop_asks_again_when_the_request_would_have_expired(lake, looping):
    def deny():
        with suppress(psycopg.errors.ObjectNotInPrerequisiteState):  # It has expired already, and another will come.
            for id in pending(client, table).values():
                client.rows(f"CALL system.deny({id})")
                return id
        return None

    table = fragmented(lake, "loop.t")
    with looping('[approvals]\nexpire_after = "2s"\n', policy(layout=ASK)) as (_, client):
        id = wait_for("a denial", deny)
        later = f"SELECT * FROM icepilot.approvals WHERE id > {id} ORDER BY id"
        again = wait_for("another request", lambda: client.records(later))[0]
        assert again["requested_at"] >= client.value(f"SELECT expires_at FROM icepilot.approvals WHERE id = {id}")
    assert len(table.files()) == 5


def test_intents_merge_and_outlast_a_restart(lake, looping):
    table, intents = fragmented(lake, "loop.t"), "SELECT id, kind, priority, queued_at FROM icepilot.intents"
    with looping(policy(layout=ASK)) as (server, client):
        approval = wait_for("a request", lambda: pending(client, table))["compact"]
        [intent] = client.rows(intents)
        add_files(table, 5)
        settle(server, client)
        assert client.rows(intents) == [intent]
    assert intent[1:3] == ("compact", "optimization")

    # No check falls due on this server, so only the stored intent can bring the rewrite about.
    with looping(policy(layout=ASK, check_every="1h")) as (_, client):
        assert client.rows(intents) == [intent]
        client.rows(f"CALL system.approve({approval})")
        wait_for_kinds(client, table, "compact")
        wait_for("the intent to go", lambda: not client.rows(intents))
    assert len(table.files()) == 1


def test_an_intent_whose_work_is_done_does_nothing(lake, looping):
    table = fragmented(lake, "loop.t")
    with looping(policy(layout=ASK)) as (_, client):
        approval = wait_for("a request", lambda: pending(client, table))["compact"]
        client.rows("CALL system.rewrite_data_files('loop.t')")
        compacted = table.metadata()
        with suppress(psycopg.errors.ObjectNotInPrerequisiteState):  # The request went with the need.
            client.rows(f"CALL system.approve({approval})")
        wait_for("the intent to go", lambda: not client.rows("SELECT 1 FROM icepilot.intents"))
    assert table.metadata() == compacted


def test_the_loop_keeps_to_its_window_and_a_call_does_not(lake, looping):
    # Whatever the time, one of the open windows wraps midnight.
    hours = {"open.a": (-2, -3), "open.b": (-4, -5), "open.c": (-1, 1), "closed.a": (1, 3), "closed.b": (1, -1)}
    tables = {name: neglected(lake, name) for name in hours}
    policies = (policy(f"lake.{name}", ACT, ACT, window=window(*hours[name])) for name in hours)
    with looping(*policies) as (server, client):
        for name in ("open.a", "open.b", "open.c"):
            wait_for_kinds(client, tables[name], "expire", "orphans", "compact")
        settle(server, client)
        assert (done_to(tables["closed.a"]), done_to(tables["closed.b"])) == (set(), set())
        client.rows("CALL system.rewrite_data_files('closed.a')")
    assert done_to(tables["closed.a"]) == {"compact"}


def test_the_daily_budget_is_for_each_table_and_outlasts_a_restart(lake, looping):
    table, other = (fragmented(lake, name, rows_each=100) for name in ("loop.t", "loop.other"))
    large = fragmented(lake, "loop.large", files=5, rows_each=5000)
    size = sum(file.entry["file_size_in_bytes"] for file in table.files())
    budgeted = policy(layout=ACT, daily_rewrite=f"{size + 500}B")
    with looping(budgeted) as (server, client):
        wait_for_kinds(client, table, "compact")
        wait_for_kinds(client, other, "compact")
        add_files(table, 5, rows_each=100)
        settle(server, client)
    with looping(budgeted) as (server, client):
        settle(server, client)
        assert (len(table.files()), len(large.files())) == (6, 5)
        client.rows("CALL system.rewrite_data_files('loop.t')")
    assert len(table.files()) == 1


def test_retention_follows_the_policy_and_the_table(lake, looping):
    kept = neglected(lake, "loop.kept", properties={"gc.enabled": "false"})
    patient, hasty = neglected(lake, "loop.patient"), add_history(fragmented(lake, "loop.hasty", files=1), 3)
    young, younger = add_orphan(hasty, days_old=2), add_orphan(hasty, days_old=0)
    with looping(
        policy("lake.*", ACT, ACT),
        policy("lake.loop.patient", ACT, ACT, keep_snapshots="7d", orphan_age="11d"),
        policy("lake.loop.hasty", ACT, ACT, keep_snapshots="30s", orphan_age="1d"),
    ) as (server, client):
        wait_for_kinds(client, kept, "compact")
        wait_for_kinds(client, patient, "compact")
        wait_for_kinds(client, hasty, "expire", "orphans")
        settle(server, client)
        assert kinds(client, kept) == ["compact"]
    assert (done_to(kept), done_to(patient)) == ({"compact"}, {"compact"})
    assert (len(hasty.metadata()["snapshots"]), young.exists(), younger.exists()) == (1, False, True)


def test_orphans_are_looked_for_again_after_their_interval(lake, looping):
    often, daily = fragmented(lake, "loop.often", files=1), fragmented(lake, "loop.daily", files=1)
    policies = policy(retention=ACT), policy("lake.loop.often", retention=ACT, orphan_every="1s")
    add_orphan(daily)
    with looping(*policies) as (server, client):
        wait_for_kinds(client, daily, "orphans")
        left = add_orphan(daily)
        for _ in range(2):
            orphan = add_orphan(often)
            wait_for("the orphan to go", lambda orphan=orphan: not orphan.exists())
        settle(server, client)
    assert left.exists()


def test_erasure_rewrites_for_one_deleted_row_whatever_the_window_and_budget(lake, looping):
    erased, asked, kept = (fragmented(lake, f"loop.{name}", 2, 100, version=3) for name in ("erased", "asked", "kept"))
    for table in (asked, kept, erased):
        touched, untouched = table.files()
        table.commit(*table.deletion_vectors({touched: [7]}))
    erasing = {"erase_deletes": True, "window": window(2, 3), "daily_rewrite": "1B"}
    with looping(
        policy(layout=ACT), policy("lake.loop.erased", ACT, **erasing), policy("lake.loop.asked", ASK, **erasing)
    ) as (server, client):
        wait_for_kinds(client, erased, "compact")
        wait_for("a request", lambda: pending(client, asked))
        settle(server, client)
        assert client.rows("SELECT table_name, priority FROM icepilot.intents") == [("lake.loop.asked", "erasure")]
        assert client.value("SELECT count(*) FROM loop.erased") == 199
    assert sorted(file.entry["record_count"] for file in erased.files()) == [99, 100]
    assert untouched.location in [file.location for file in erased.files()]
    assert (len(asked.files()), len(kept.files())) == (3, 3)
