"""Transaction blocks: one snapshot for each table, writes that only `COMMIT` publishes, and a real `ROLLBACK`."""

import uuid
from pathlib import Path

import pytest

from .harness.wait import wait_for


@pytest.fixture
def schema(client):
    name = f"x{uuid.uuid4().hex}"
    client.rows(f"CREATE SCHEMA {name}; SET search_path = {name}")
    client.rows("CREATE TABLE a AS SELECT n FROM demo.nums WHERE n <= 3; CREATE TABLE b (n int)")
    return name


@pytest.fixture
def other(server, schema):
    with server.client() as other:
        other.rows(f"SET search_path = {schema}")
        yield other


def numbers(client, table="a"):
    return [n for (n,) in client.rows(f"SELECT n FROM {table} ORDER BY n")]


def data_files(lake, schema):
    return set(Path(lake.catalog.load_table((schema, "a")).location().removeprefix("file://")).rglob("*.parquet"))


def test_a_block_reads_one_snapshot_of_a_table(client, other, engine):
    client.pin(engine)
    client.rows("BEGIN")
    assert numbers(client) == [1, 2, 3]
    other.rows("DELETE FROM a WHERE n = 1; ALTER TABLE a ADD m int")
    assert client.rows("SELECT * FROM a ORDER BY n") == [(1,), (2,), (3,)]
    client.rows("COMMIT")
    assert numbers(client) == [2, 3]


def test_writes_are_the_blocks_own_until_one_commit_publishes_them(client, other, lake, schema):
    client.rows("BEGIN; INSERT INTO a VALUES (4); UPDATE a SET n = n * 10 WHERE n > 2; DELETE FROM a WHERE n = 1")
    client.rows("INSERT INTO b SELECT * FROM a; CREATE TABLE c AS SELECT * FROM b; INSERT INTO c VALUES (50)")
    assert (numbers(client), numbers(other), numbers(other, "b")) == ([2, 30, 40], [1, 2, 3], [])
    other.refusal("SELECT * FROM c", "42P01")
    client.rows("COMMIT")
    assert [numbers(other, table) for table in "abc"] == [[2, 30, 40], [2, 30, 40], [2, 30, 40, 50]]
    assert len(lake.catalog.load_table((schema, "a")).snapshots()) == 2


@pytest.mark.parametrize("ending", ["ROLLBACK", "an error", "a disconnect"])
def test_a_block_that_is_not_committed_leaves_nothing(client, other, lake, schema, ending):
    before = data_files(lake, schema)
    other.rows("BEGIN; INSERT INTO a VALUES (4); UPDATE a SET n = -n; CREATE TABLE c (n int)")
    assert data_files(lake, schema) > before
    if ending == "a disconnect":
        other.connection.close()
    elif ending == "an error":
        other.refusal("SELECT 1 / 0", "22012")
        assert other.connection.execute("COMMIT").statusmessage == "ROLLBACK"
    else:
        other.rows(ending)
    wait_for("the block's files to go", lambda: data_files(lake, schema) == before)
    assert numbers(client) == [1, 2, 3]
    client.refusal("SELECT * FROM c", "42P01")


def test_a_savepoint_takes_back_later_writes(client, other):
    client.rows("BEGIN; INSERT INTO a VALUES (4); SAVEPOINT s; TRUNCATE a; INSERT INTO b VALUES (1)")
    assert numbers(client) == []
    client.refusal("INSERT INTO a VALUES ('x')", "22P02")
    client.rows("ROLLBACK TO s; INSERT INTO a VALUES (5); COMMIT")
    assert (numbers(other), numbers(other, "b")) == ([1, 2, 3, 4, 5], [])


def test_a_conflict_fails_the_whole_commit(client, other):
    client.rows("BEGIN; INSERT INTO b VALUES (1); UPDATE a SET n = 10 WHERE n = 1")
    other.rows("UPDATE a SET n = 20 WHERE n = 1")
    client.refusal("COMMIT", "40001")
    assert (numbers(client), numbers(client, "b")) == ([2, 3, 20], [])


def test_inserts_do_not_conflict(client, other):
    client.rows("BEGIN; INSERT INTO a VALUES (4); DELETE FROM a WHERE n = 1")
    other.rows("INSERT INTO a VALUES (5)")
    client.rows("COMMIT")
    assert numbers(client) == [2, 3, 4, 5]


@pytest.mark.parametrize(
    "sql", ["DROP TABLE a", "ALTER TABLE a ADD m int", "CREATE SCHEMA s", "CALL system.rewrite_data_files('a')"]
)
def test_what_a_rollback_could_not_undo_is_refused(client, schema, sql):
    client.rows("BEGIN")
    assert "autocommit" in client.refusal(sql, "25001")
    client.rows("ROLLBACK")
    assert client.rows("SELECT * FROM a WHERE n = 1") == [(1,)]


@pytest.mark.parametrize(
    "start",
    [
        "BEGIN READ ONLY",
        "BEGIN; SET TRANSACTION READ ONLY",
        "SET default_transaction_read_only = on",
        "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY; BEGIN",
    ],
)
def test_a_read_only_transaction_refuses_writes(client, schema, start):
    client.rows(start)
    client.refusal("DELETE FROM a", "25006")
    client.rows("ROLLBACK; BEGIN READ WRITE; DELETE FROM a WHERE n = 1; COMMIT")
    assert numbers(client) == [2, 3]


def test_a_rollback_that_would_come_too_late_is_refused(client, schema):
    assert "DROP TABLE" in client.refusal("DELETE FROM a; DROP TABLE b; ROLLBACK", "25P01")
    client.rows("DELETE FROM a; ROLLBACK")
    client.rows("BEGIN; DELETE FROM a; ROLLBACK; INSERT INTO a VALUES (4); COMMIT; BEGIN; ROLLBACK")
    assert numbers(client) == [1, 2, 3, 4]


def test_an_append_outlives_the_expiry_of_its_snapshot(client, other, lake, schema):
    first = lake.catalog.load_table((schema, "a")).current_snapshot().snapshot_id
    client.rows("BEGIN; INSERT INTO a VALUES (4)")
    other.rows("INSERT INTO a VALUES (5)")
    lake.catalog.load_table((schema, "a")).maintenance.expire_snapshots().by_id(first).commit()
    client.rows("COMMIT")
    assert numbers(client) == [1, 2, 3, 4, 5]


def test_a_definition_commits_what_came_before_it_in_a_string(client, schema):
    client.refusal("INSERT INTO b VALUES (1); ALTER TABLE b ADD m int; INSERT INTO b VALUES (2); SELECT x", "42703")
    assert client.rows("SELECT * FROM b") == [(1, None)]


def test_serializable_is_refused_and_opens_no_block(client):
    client.refusal("BEGIN ISOLATION LEVEL SERIALIZABLE", "0A000")
    assert client.value("SHOW transaction_isolation") == "read committed"
