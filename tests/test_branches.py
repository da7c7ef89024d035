"""Work on a branch leaves `main` alone until it is merged, whole or not at all."""

import itertools
import random
import threading
from collections import Counter
from contextlib import suppress

import psycopg
import pytest

from .harness.lake import Lake, catalog_config
from .harness.relay import forward, relay
from .harness.rest import edited, unauthenticated, when
from .harness.served import Served
from .harness.server import Login, serve
from .harness.wait import wait_for

CONFIG = """
[approvals]
wait = "0s"
[groups.agents.guards]
branch_only = true
[roles.loader]
grants = [{ tables = "lake.*", allow = ["select", "insert"] }]
[users]
anyone = { password = "anything", admin = true }
bot = { password = "secret", group = "agents" }
loader = { password = "secret", roles = ["loader"] }
[[policies]]
tables = "lake.checked*"
verifiers.positive = "SELECT count(*) = 0 FROM {table} WHERE v < 0"
verifiers.unique = "SELECT count(k) = count(DISTINCT k) FROM {table}"
[[policies]]
tables = "lake.broken*"
verifiers.cast = "SELECT ('secret' || max(v))::int > 0 FROM {table}"
verifiers.rows = "SELECT true FROM {table}"
verifiers.number = "SELECT 1"
[[policies]]
tables = "lake.approved*"
merge_approval = true
[[policies]]
tables = "lake.brief*"
keep_branches = "1s"
check_every = "100ms"
"""
BOT, LOADER = Login("bot", "secret"), Login("loader", "secret")
FORMATS = {
    "v1": "'format-version' = '1'",
    "copy": "'format-version' = '2'",
    "positions": "'format-version' = '2', {merge_on_read}",
    "vectors": "'format-version' = '3', {merge_on_read}",
}
MERGE_ON_READ = ", ".join(f"'write.{command}.mode' = 'merge-on-read'" for command in ("delete", "update", "merge"))
NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return Lake(tmp_path_factory.mktemp("lake"))


@pytest.fixture(scope="module")
def server(lake, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("branches"), lake.config() + CONFIG) as server:
        yield server


@pytest.fixture
def name():
    return f"b{next(NUMBERS)}"


@pytest.fixture
def branch(server, name):
    with server.client(cached=True) as client:
        client.rows(f"SET icepilot.branch = '{name}'")
        yield client


def tables(client, prefix="shop", form="copy", count=2):
    """Each has the keys 1 to 4, in two files."""
    schema = f"{prefix}_{next(NUMBERS)}"
    client.rows(f"CREATE SCHEMA {schema}")
    for table in (names := [f"{schema}.t{number}" for number in range(count)]):
        client.rows(
            f"CREATE TABLE {table} (k int, v int) TBLPROPERTIES ({FORMATS[form].format(merge_on_read=MERGE_ON_READ)})"
        )
        client.rows(f"INSERT INTO {table} VALUES (1, 0), (2, 0)")
        client.rows(f"INSERT INTO {table} VALUES (3, 0), (4, 0)")
    return names


def rows(client, table):
    return dict(client.rows(f"SELECT k, v FROM {table}"))


def compact(client, table):
    client.rows(f"CALL system.rewrite_data_files('{table}', options => map('rewrite-all', 'true'))")


BEFORE = dict.fromkeys([1, 2, 3, 4], 0)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("is_compacted", [False, True])
def test_a_branch_is_apart_until_it_is_merged(lake, client, branch, name, form, is_compacted, engine):
    a, b = tables(client, form=form)
    branch.pin(engine)
    branch.rows(f"BEGIN; UPDATE {a} SET v = 9 WHERE k = 1; INSERT INTO {b} VALUES (5, 5); COMMIT")
    branch.rows(f"DELETE FROM {b} WHERE k = 3")
    assert (rows(branch, a), rows(branch, b)) == (BEFORE | {1: 9}, {1: 0, 2: 0, 4: 0, 5: 5})
    assert (rows(client, a), rows(client, b), rows(branch, f"{a} FOR VERSION AS OF 'main'")) == (BEFORE,) * 3
    listed = client.rows(f"SELECT table_name, commits, author FROM icepilot.branches WHERE name = '{name}' ORDER BY 1")
    assert listed == [(f"lake.{a}", 1, "anyone"), (f"lake.{b}", 2, "anyone")]

    client.rows(f"INSERT INTO {a} VALUES (6, 6)")
    client.rows(f"UPDATE {b} SET v = 4 WHERE k = 4")
    for table in (a, b) if is_compacted else ():
        compact(client, table)
        client.rows(f"CALL system.expire_snapshots('{table}', now(), 1)")
    diff = [(f"lake.{a}", 1, 1, None), (f"lake.{b}", 1, 1, None)]
    assert client.rows(f"CALL system.merge_branch('{name}', dry_run => true)") == diff
    assert client.rows(f"CALL system.merge_branch('{name}')") == diff
    for table in (a, b):
        client.rows(f"CALL system.expire_snapshots('{table}', now(), 1)")
    assert (rows(client, a), rows(client, b)) == (BEFORE | {1: 9, 6: 6}, {1: 0, 2: 0, 4: 4, 5: 5})
    assert "does not exist" in client.refusal(f"CALL system.merge_branch('{name}')", "42704")
    if form != "vectors":
        assert sorted(lake.catalog.load_table(b).scan().to_arrow()["k"].to_pylist()) == [1, 2, 4, 5]


@pytest.mark.parametrize("form", ["copy", "vectors"])
@pytest.mark.parametrize("rival", ["UPDATE {} SET v = 2 WHERE k = 1", "DELETE FROM {} WHERE k = 1", "TRUNCATE {}"])
def test_a_row_that_both_sides_changed_stops_the_whole_merge(client, branch, name, form, rival):
    a, b = tables(client, form=form)
    branch.rows(f"INSERT INTO {a} VALUES (5, 5)")
    branch.rows(f"UPDATE {b} SET v = 1 WHERE k = 1")
    compact(client, b)
    client.rows(rival.format(b))
    after = rows(client, b)
    assert f'1 rows of "lake.{b}"' in client.refusal(f"CALL system.merge_branch('{name}')", "40001")
    assert (rows(client, a), rows(client, b), rows(branch, a)) == (BEFORE, after, BEFORE | {5: 5})
    assert len(client.rows(f"CALL system.drop_branch('{name}')")) == 2
    assert rows(branch, a) == BEFORE


@pytest.mark.parametrize("seed", range(12))
def test_random_merges_agree_with_a_model_of_rows(client, branch, name, seed):
    """Rows repeat, so it is one of several equal rows that either side deletes."""
    chance = random.Random(seed)
    [table] = tables(client, form=chance.choice(list(FORMATS)), count=1)
    client.rows(f"INSERT INTO {table} SELECT n % 12, n % 2 FROM generate_series(1, 30) n")

    def state(side):
        return Counter(side.rows(f"SELECT k, v FROM {table}"))

    def change(side):
        key = chance.randrange(14)
        statements = [f"DELETE FROM {{}} WHERE k = {key}", f"UPDATE {{}} SET v = v + 1 WHERE k = {key}"]
        side.rows(chance.choice([*statements, f"INSERT INTO {{}} VALUES ({key}, 5)"]).format(table))

    fork = state(client)
    branch.rows(f"INSERT INTO {table} VALUES (NULL, NULL)")
    for _ in range(8):
        chance.choice([lambda: change(branch), lambda: change(client), lambda: compact(client, table)])()
    ours, theirs = state(branch), state(client)
    if (fork - ours).keys() & (fork - theirs).keys():
        client.refusal(f"CALL system.merge_branch('{name}')", "40001")
        assert state(client) == theirs
    else:
        [(_, inserted, deleted, _)] = client.rows(f"CALL system.merge_branch('{name}')")
        assert (inserted, deleted) == ((ours - fork).total(), (fork - ours).total())
        assert state(client) == theirs - (fork - ours) + (ours - fork)


def test_what_main_has_rolled_back_does_not_come_back_with_a_merge(client, branch, name):
    [table] = tables(client, count=1)
    branch.rows(f"INSERT INTO {table} VALUES (5, 5)")
    first = client.value(f"SELECT snapshot_id FROM lake.{table}.snapshots WHERE parent_id IS NULL")
    client.rows(f"CALL system.rollback_to_snapshot('{table}', {first})")
    client.rows(f"CALL system.merge_branch('{name}')")
    assert rows(client, table) == {1: 0, 2: 0, 5: 5}


def test_an_empty_table_and_another_writers_branch(lake, client, branch, name):
    [foreign] = tables(client, count=1)
    client.rows(f"CREATE TABLE {foreign}_empty (k int, v int)")
    branch.rows(f"INSERT INTO {foreign}_empty VALUES (1, 1)")
    client.rows(f"INSERT INTO {foreign}_empty VALUES (2, 2)")
    table = lake.catalog.load_table(foreign)
    table.manage_snapshots().create_branch(table.current_snapshot().snapshot_id, name).commit()
    table.delete("k = 1", branch=name)
    client.rows(f"CALL system.merge_branch('{name}')")
    assert (rows(client, foreign), rows(client, f"{foreign}_empty")) == ({2: 0, 3: 0, 4: 0}, {1: 1, 2: 2})


def test_definitions_and_upkeep_are_refused_on_a_branch(client, branch):
    [table] = tables(client, count=1)
    for sql in [
        "ALTER TABLE {} ADD COLUMN w int",
        "DROP TABLE {}",
        "CREATE TABLE {}_2 (k int)",
        "CALL system.rewrite_manifests('{}')",
    ]:
        assert "on branch" in branch.refusal(sql.format(table), "0A000")
    for bad in ["1st", "a b", "icepilot_x", "x" * 101]:
        client.refusal(f"SET icepilot.branch = '{bad}'", "22023")
    branch.rows(f"BEGIN; INSERT INTO {table} VALUES (5, 5); RESET icepilot.branch")
    assert "cannot use another branch" in branch.refusal(f"SELECT * FROM {table}", "25001")


def test_verifiers_see_what_main_would_become(client, branch, name):
    [table] = tables(client, "checked", count=1)
    merge = f"CALL system.merge_branch('{name}')"
    branch.rows(f"INSERT INTO {table} VALUES (5, -1)")
    assert f'verifier "positive" of lake.{table} fails' in client.refusal(merge, "23514")
    branch.rows(f"UPDATE {table} SET v = 1 WHERE k = 5")
    client.rows(f"INSERT INTO {table} VALUES (5, 2)")
    assert '"unique"' in client.rows(f"CALL system.merge_branch('{name}', dry_run => true)")[0][3]
    client.rows(f"DELETE FROM {table} WHERE k = 5")
    client.rows(merge)
    assert rows(client, table) == BEFORE | {5: 1}


def test_a_verifier_that_cannot_say_yes_says_no_and_shows_no_value(client, branch, name):
    [table] = tables(client, "broken", count=1)
    branch.rows(f"INSERT INTO {table} VALUES (5, 5)")
    message = client.refusal(f"CALL system.merge_branch('{name}')", "23514")
    assert all(part in message for part in ["ends in error 22P02", "does not give one value", "gives no boolean"])
    assert "secret" not in message


def pending(client):
    return client.records("SELECT * FROM icepilot.approvals WHERE status = 'pending' ORDER BY id DESC")[0]


def test_an_approval_shows_the_diff_and_covers_only_that(server, client, branch, name):
    [table], merge = tables(client, "approved", count=1), f"CALL system.merge_branch('{name}')"
    with server.client(login=LOADER) as loader:
        for added in (1, 2):
            branch.rows(f"INSERT INTO {table} VALUES ({4 + added}, 0)")
            loader.refusal(merge, "55000")
            assert pending(client)["effect"] == f"merge branch {name}: lake.{table} +{added} -0 rows"
            client.rows(f"CALL system.approve({pending(client)['id']})")
        client.rows(f"INSERT INTO {table} VALUES (7, 0)")
        loader.rows(merge)
    assert len(rows(client, table)) == 7


def test_a_merge_takes_the_rights_to_do_the_same(server, client, branch, name):
    [table] = tables(client, count=1)
    branch.rows(f"DELETE FROM {table} WHERE k = 1")
    with server.client(login=LOADER) as loader:
        for routine in ("merge_branch", "drop_branch"):
            assert "denied to delete" in loader.refusal(f"CALL system.{routine}('{name}')", "42501")


@pytest.mark.parametrize("protocol", ["postgres", "mysql", "flight"])
def test_a_confined_group_never_writes_main(server, client, name, protocol):
    [table] = tables(client, count=1)
    with server.client(protocol, login=BOT) as bot:
        for sql in [
            "DELETE FROM {}",
            "INSERT INTO {} VALUES (5, 5)",
            "TRUNCATE TABLE {}",
            "DROP TABLE {}",
            "CALL system.maintain('{}')",
        ]:
            assert "only rows on a branch" in bot.refusal(sql.format(table), "42501")
        bot.rows(f"SET icepilot.branch = '{name}'")
        bot.rows(f"DELETE FROM {table} WHERE k > 1")
        bot.refusal(f"DROP TABLE {table}", "42501")
        assert "approval" in bot.refusal(f"CALL system.merge_branch('{name}')", "55000", "HY000")
        assert rows(client, table) == BEFORE
        client.rows(f"CALL system.approve({pending(client)['id']})")
        bot.rows(f"CALL system.merge_branch('{name}')")
    assert rows(client, table) == {1: 0}
    path = "namespaces/{}/tables/{}".format(*table.split("."))
    assert Served(server).send("DELETE", path, auth=("bot", "secret")).status_code == 403


def test_a_branch_expires_when_it_is_abandoned_on_all_its_tables(client, server):
    [brief], [lasting] = tables(client, "brief", count=1), tables(client, count=1)
    with server.client() as writer:
        for name, table in [("half_alive", brief), ("half_alive", lasting), ("abandoned", brief)]:
            writer.rows(f"SET icepilot.branch = '{name}'; INSERT INTO {table} VALUES (5, 5)")
    listed = f"SELECT name FROM icepilot.branches WHERE table_name = 'lake.{brief}'"
    wait_for("one to be dropped", lambda: client.rows(listed) == [("half_alive",)])
    assert client.value("SELECT count(*) FROM icepilot.audit WHERE detail LIKE 'drop abandoned branch%'") == 1


def test_a_transaction_does_not_read_across_a_merge(server, client, branch, name):
    a, b = tables(client)
    branch.rows(f"INSERT INTO {a} VALUES (5, 5); INSERT INTO {b} VALUES (5, 5)")
    with server.client() as reader:
        reader.rows(f"BEGIN; SELECT * FROM {a}")
        client.rows(f"CALL system.merge_branch('{name}')")
        assert "was merged into" in reader.refusal(f"SELECT * FROM {b}", "40001")


def test_no_reader_sees_half_of_a_merge_across_a_kill(tmp_path):
    lake, chance, seen = Lake(tmp_path), random.Random(9), []
    with serve(tmp_path, lake.config()) as server, server.client() as client:
        names = tables(client, count=3)
    counts = "SELECT " + ", ".join(f"(SELECT count(*) FROM {table})" for table in names)

    def keep(server, work):
        with suppress(psycopg.OperationalError), server.client() as client:
            while True:
                work(client)

    def merge(client):
        name = f"b{next(NUMBERS)}"
        client.rows(f"SET icepilot.branch = '{name}'; " + "".join(f"INSERT INTO {it} VALUES (9, 9);" for it in names))
        client.rows(f"CALL system.merge_branch('{name}')")

    for _ in range(8):
        with pytest.raises(RuntimeError, match="status -9"), serve(tmp_path, lake.config()) as server:  # noqa: PT012
            jobs = [merge, lambda client: seen.extend(client.rows(counts))]
            threads = [threading.Thread(target=keep, args=(server, job)) for job in jobs]
            for thread in threads:
                thread.start()
            wait_for("two merges", lambda least=seen[-1][0] + 2 if seen else 6: seen and seen[-1][0] >= least)
            threading.Event().wait(chance.uniform(0, 0.3))
            server.process.child.kill()
            for thread in threads:
                thread.join()
        seen.append(tuple(len(lake.catalog.load_table(table).scan().to_arrow()) for table in names))
    assert [counts for counts in seen if len(set(counts)) > 1] == []


@pytest.mark.parametrize("has_transactions", [True, False])
def test_a_rest_catalog_merges_several_tables_only_if_it_can_do_so_at_once(tmp_path, has_transactions):
    def without_transactions(config):
        return {
            **config,
            "endpoints": [it for it in config["endpoints"] if has_transactions or "transactions" not in it],
        }

    offer = when(lambda it: it.path == "/v1/config", lambda it, upstream: edited(upstream(it), without_transactions))
    (tmp_path / "origin").mkdir()
    with (
        serve(tmp_path / "origin") as origin,
        relay(forward(Served(origin).uri), offer, unauthenticated) as front,
        serve(tmp_path, catalog_config("lake", {"type": "rest", "uri": front.url})) as server,
        server.client() as client,
    ):
        a, b = tables(client)
        client.rows("SET icepilot.branch = 'work'")
        for table in (a, b):
            client.rows(f"INSERT INTO {table} VALUES (5, 5)")
        client.rows("RESET icepilot.branch")
        if has_transactions:
            client.rows("CALL system.merge_branch('work')")
        else:
            assert "can't be merged in one commit" in client.refusal("CALL system.merge_branch('work')", "0A000")
            assert (rows(client, a), rows(client, b)) == (BEFORE, BEFORE)
            for table in (a, b):
                client.rows(f"CALL system.merge_branch('work', ARRAY['{table}'])")
        assert (rows(client, a), rows(client, b)) == (BEFORE | {5: 5},) * 2
