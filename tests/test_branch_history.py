"""A merge gives `main` what the branch did, once, whatever other writers, rollbacks and expiry do to history."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pyarrow as pa
import pytest

from . import test_branches
from .harness.lake import data_files, local_path
from .harness.wait import wait_for
from .test_branches import compact, tables

lake, server, name, branch = test_branches.lake, test_branches.server, test_branches.name, test_branches.branch


def keys(client, table):
    """A list, so that duplicates show."""
    return [key for (key,) in client.rows(f"SELECT k FROM {table} ORDER BY k")]


def insert(client, table, *added):
    """A commit for each key."""
    for key in added:
        client.rows(f"INSERT INTO {table} VALUES ({key}, 0)")


def expire(client, table):
    client.rows(f"CALL system.expire_snapshots('{table}', now(), 1)")


def merge(client, name):
    """Returns the error, if it is refused."""
    try:
        client.rows(f"CALL system.merge_branch('{name}')")
    except psycopg.Error as error:
        if error.sqlstate in (None, "XX000"):
            raise
        return error
    return None


def fork_elsewhere(lake, table, name):
    loaded = lake.catalog.load_table(table)
    fork = loaded.current_snapshot().snapshot_id
    loaded.manage_snapshots().create_branch(fork, name).commit()
    return fork


def insert_elsewhere(lake, table, name, key):
    column = pa.array([key], pa.int32())
    lake.catalog.load_table(table).append(pa.table({"k": column, "v": column}), branch=name)


def assert_merged_or_fork_unknown(client, table, name, key):
    before = keys(client, table)
    if error := merge(client, name):
        assert f'has no snapshot that "{name}" began at' in str(error)
    assert keys(client, table) == (before if error else [*before, key])


def test_a_fork_at_the_first_snapshot_is_not_taken_for_the_branchs_work(lake, client, branch, name):
    table = f"first_{name}.t"
    client.rows(f"CREATE SCHEMA first_{name}")
    client.rows(f"CREATE TABLE {table} (k int, v int)")
    insert(client, table, 1)
    fork_elsewhere(lake, table, name)
    insert(client, table, 2, 3)
    expire(client, table)
    insert(branch, table, 9)
    assert_merged_or_fork_unknown(client, table, name, 9)


def test_a_fork_that_another_writer_expired_is_not_guessed(lake, client, name):
    [table] = tables(client, count=1)
    fork = fork_elsewhere(lake, table, name)
    insert_elsewhere(lake, table, name, 9)
    insert(client, table, 5)
    lake.catalog.load_table(table).maintenance.expire_snapshots().by_id(fork).commit()
    assert_merged_or_fork_unknown(client, table, name, 9)


def test_rolled_back_rows_do_not_come_back_with_another_writers_branch(lake, client, branch, name):
    [table] = tables(client, count=1)
    fork_elsewhere(lake, table, name)
    first = client.value(f"SELECT snapshot_id FROM lake.{table}.snapshots WHERE parent_id IS NULL")
    client.rows(f"CALL system.rollback_to_snapshot('{table}', {first})")
    insert(branch, table, 9)
    assert merge(client, name) is None
    assert keys(client, table) == [1, 2, 9]


@pytest.mark.parametrize("is_expired", [False, True])
def test_files_that_main_already_has_are_not_added_again(lake, client, branch, name, is_expired):
    [table] = tables(client, count=1)
    insert(branch, table, 9)
    loaded = lake.catalog.load_table(table)
    loaded.manage_snapshots().set_current_snapshot(snapshot_id=loaded.refs()[name].snapshot_id).commit()
    insert(client, table, 5, 6)
    if is_expired:
        expire(client, table)
    if error := merge(client, name):
        assert "already has files of the branch" in str(error)
    assert keys(client, table) == [1, 2, 3, 4, 5, 6, 9]


@pytest.mark.parametrize(("added", "refusals"), [((5, 5), ["23514"]), ((5, 6), [])])
def test_verifiers_hold_for_merges_at_once(server, client, branch, name, added, refusals):
    start = threading.Barrier(2, timeout=60)

    def merge_at_once(name):
        with server.client() as merger:
            start.wait()
            return merge(merger, name)

    for turn in range(4):
        [table] = tables(client, "checked", count=1)
        names = [f"{name}_{turn}_{side}" for side in "ab"]
        for own, key in zip(names, added, strict=True):
            branch.rows(f"SET icepilot.branch = '{own}'")
            insert(branch, table, key)
        with ThreadPoolExecutor(2) as pool:
            assert [error.sqlstate for error in pool.map(merge_at_once, names) if error] == refusals
        assert keys(client, table) == sorted({1, 2, 3, 4, *added})


@pytest.mark.parametrize("is_compacted", [False, True])
def test_a_merge_puts_no_null_in_a_column_that_has_become_required(lake, client, branch, name, is_compacted):
    [table] = tables(client, count=1)
    branch.rows(f"UPDATE {table} SET v = NULL WHERE k = 1" if is_compacted else f"INSERT INTO {table} VALUES (9, NULL)")
    if is_compacted:
        compact(client, table)
    with lake.catalog.load_table(table).update_schema(allow_incompatible_changes=True) as schema:
        schema.update_column("v", required=True)
    assert merge(client, name) is not None
    assert client.rows(f"SELECT k, v FROM {table} ORDER BY k") == [(1, 0), (2, 0), (3, 0), (4, 0)]


def test_expiry_does_not_hide_a_merge_from_a_transaction_that_began_before_it(server, client, branch, name):
    a, b = tables(client)
    for table in (a, b):
        insert(branch, table, 5)
    with server.client() as reader:
        reader.rows("BEGIN")
        assert keys(reader, a) == [1, 2, 3, 4]
        assert merge(client, name) is None
        compact(client, b)
        expire(client, b)
        assert "was merged into" in reader.refusal(f"SELECT * FROM {b}", "40001")
    assert keys(client, a) == keys(client, b) == [1, 2, 3, 4, 5]


def test_expiry_keeps_a_branchs_history_after_another_writer_resets_its_retention(lake, client, branch, name):
    [table] = tables(client, count=1)
    insert(branch, table, 7, 8)
    insert_elsewhere(lake, table, name, 9)
    insert(client, table, 5)
    expire(client, table)
    assert merge(client, name) is None
    assert keys(client, table) == [1, 2, 3, 4, 5, 7, 8, 9]


def test_expiry_deletes_the_files_of_a_merged_branchs_fork(lake, client, branch, name):
    [table] = tables(client, count=1)
    insert(branch, table, 9)
    client.rows(f"DELETE FROM {table}")
    insert(client, table, 5)
    expire(client, table)
    assert merge(client, name) is None
    expire(client, table)
    loaded = lake.catalog.load_table(table)
    stored = Path(loaded.location().removeprefix("file://")).rglob("*.parquet")
    assert set(stored) == set(map(local_path, data_files(loaded)))
    assert keys(client, table) == [5, 9]


def test_a_branch_with_another_writers_commit_is_never_abandoned(lake, client, branch, name):
    [table] = tables(client, "brief", count=1)
    fork_elsewhere(lake, table, name)
    insert_elsewhere(lake, table, name, 7)
    insert(branch, table, 9)
    # By the time that a younger branch is dropped, this one has been judged too.
    client.rows(f"SET icepilot.branch = '{name}_younger'; INSERT INTO {table} VALUES (5, 0); RESET icepilot.branch")
    wait_for("the younger to be dropped", lambda: f"{name}_younger" not in lake.catalog.load_table(table).refs())
    assert keys(branch, table) == [1, 2, 3, 4, 7, 9]


def test_a_commit_does_not_bring_back_a_dropped_branch(lake, client, branch, name):
    [table] = tables(client, count=1)
    insert(branch, table, 5)
    branch.rows(f"BEGIN; INSERT INTO {table} SELECT k + 1, v FROM {table} WHERE k = 5")
    client.rows(f"CALL system.drop_branch('{name}')")
    branch.refusal("COMMIT", "40001")
    assert name not in lake.catalog.load_table(table).refs()
    assert keys(branch, table) == keys(client, table) == [1, 2, 3, 4]
