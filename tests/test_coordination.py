"""The loop beside other writers and through crashes, and the queue that it shares with statements."""

import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from pyiceberg.exceptions import CommitFailedException

from .harness import events
from .harness.lake import Lake, catalog_config, data_files, read_back, split
from .harness.layout import operations
from .harness.relay import HANG_UP, forward, relay
from .harness.rest import is_commit, when
from .harness.served import Served
from .harness.server import serve
from .harness.spec_table import SpecTable
from .harness.wait import wait_for
from .upkeep import (
    ACT,
    ASK,
    BY_PART,
    SCHEMA,
    fragmented,
    kinds,
    numbered,
    policy,
    stored,
    wait_for_kinds,
)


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


def busy(lake, properties=None):
    """Ten files, in one commit."""
    rows = events.generate(20_000)
    table = lake.create("loop.busy", rows.schema, properties)
    with table.transaction() as transaction:
        for part in split(rows, 10):
            transaction.append(part)
    return table, rows


@contextmanager
def every_second(commit):
    """Calls `commit` with 0, 1, 2 and so on, the first time before the block. Yields the numbers that are done."""
    done, stop = [], threading.Event()

    def write():
        while not done or not stop.wait(1):
            commit(len(done))
            done.append(len(done))

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            wait_for("the first commit", lambda: done or writer.done())
            yield done
        finally:
            stop.set()
            writer.result()


def wait_until_rewritten(client, table, originals, commits):
    """Until too few of `originals` are left to be worth merging, and the writer has gone on after that."""

    def is_rewritten():
        operations(client, "lake.loop.busy")
        return len(originals & {file.file_path for file in data_files(table)}) < 5

    wait_for("the files to be merged", is_rewritten, seconds=180)
    so_far = len(commits)
    wait_for("the writer to go on", lambda: len(commits) > so_far)


def test_compaction_finishes_beside_an_appender(lake, looping):
    def append(number):
        def attempt():
            with suppress(CommitFailedException):
                writer.refresh().append(events.generate(1, first_id=len(rows) + number))
                return True

        wait_for("the append", attempt)

    table, rows = busy(lake)
    originals, writer = {file.file_path for file in data_files(table)}, lake.catalog.load_table("loop.busy")
    with every_second(append) as commits, looping(policy(layout=ACT)) as (_, client):
        wait_until_rewritten(client, table, originals, commits)
    assert read_back(table)["id"].to_pylist() == list(range(len(rows) + len(commits)))


@pytest.mark.parametrize("writer", ["this_server", "another_engine"])
def test_compaction_finishes_beside_merge_on_read_deletes_and_brings_no_row_back(lake, looping, tmp_path, writer):
    def victim(number):
        return number * 7919 % len(rows)

    table, rows = busy(lake, {"write.delete.mode": "merge-on-read"})
    originals = {file.file_path for file in data_files(table)}
    (tmp_path / "other").mkdir()
    with (
        serve(tmp_path / "other", lake.config() + policy()) as other,
        looping(policy(layout=ACT, check_every="1s")) as (server, client),
        (server if writer == "this_server" else other).client() as deleter,
        every_second(lambda number: deleter.rows(f"DELETE FROM loop.busy WHERE id = {victim(number)}")) as commits,
    ):
        wait_until_rewritten(client, table, originals, commits)
    assert read_back(table)["id"].to_pylist() == sorted(set(range(len(rows))) - set(map(victim, commits)))


@pytest.fixture
def relayed(lake, tmp_path):
    """The lake as a `rest` catalog behind a relay, in which a test can step between a rewrite and its commit."""
    (tmp_path / "catalog").mkdir()
    with serve(tmp_path / "catalog", lake.config() + policy()) as host, relay(forward(Served(host).uri)) as relayed:
        yield relayed


def through(relayed):
    return catalog_config("lake", {"type": "rest", "uri": relayed.url, "refresh": "0s"})


def test_a_conflict_is_counted_by_kind_and_writer_and_the_work_is_done_later(lake, relayed, tmp_path):
    def delete_first(request, upstream):
        relayed.layers.clear()
        table.delete("id = 0", snapshot_properties={"engine-name": "flink"})
        return upstream(request)

    table = lake.write("loop.t", events.generate(12), files=6)
    relayed.layers.append(when(is_commit, delete_first))
    with serve(tmp_path, through(relayed) + policy(layout=ACT)) as server, server.client() as client:
        wait_for("a second attempt", lambda: operations(client, "lake.loop.t"))
        [lost] = operations(client, "lake.loop.t", "yielded")
        counted = re.findall(r"^icepilot_commit_conflicts_total{(.*)} (\d+)$", server.get("/metrics"), re.MULTILINE)
    assert (lost["kind"], lost["conflict_writer"]) == ("compact", "flink")
    assert (f'kind="{lost["conflict"]}",writer="flink"', "1") in counted
    assert [path for path in stored(table.location()) if lost["operation_id"] in path.name] == []
    assert read_back(table)["id"].to_pylist() == list(range(1, 12))


def kill_when(is_due, folder, config):
    def run_and_kill():
        with serve(folder, config) as server:
            wait_for("the moment to kill", is_due)
            server.process.child.kill()
            server.process.child.wait()

    with pytest.raises(RuntimeError, match="status -9"):
        run_and_kill()


def test_a_killed_rewrite_leaves_the_table_whole_and_the_next_start_deletes_its_files(lake, looping, tmp_path):
    table = SpecTable.create(lake, "loop.t", SCHEMA, BY_PART)
    files = table.commit(*(table.data(numbered([n], n // 5), (n // 5,)) for n in range(15)))
    before, rows = stored(lake.warehouse), read_back(lake.catalog.load_table("loop.t"))
    # Opening a pipe blocks, so the rewrite stops at the middle partition, with another one written.
    aside = files[7].path.rename(tmp_path / "aside")
    os.mkfifo(files[7].path)
    kill_when(lambda: stored(lake.warehouse) - before, tmp_path, lake.config() + policy(layout=ACT))
    aside.replace(files[7].path)
    assert stored(lake.warehouse) > before
    assert read_back(lake.catalog.load_table("loop.t")).equals(rows)

    with looping(policy()) as (_, client):
        wait_for_kinds(client, table, "compact", status="interrupted")
        assert stored(lake.warehouse) == before
    with looping(policy(layout=ACT)) as (_, client):
        wait_for_kinds(client, table, "compact")
    assert (len(table.files()), read_back(lake.catalog.load_table("loop.t")).equals(rows)) == (3, True)


@pytest.mark.parametrize(("arrives", "status", "files"), [(True, "succeeded", 1), (False, "unknown", 5)])
def test_a_kill_during_the_commit_costs_no_file_that_may_be_live(lake, relayed, tmp_path, arrives, status, files):
    def hold(request, upstream):
        if arrives:
            upstream(request)
        committing.set()
        killed.wait(timeout=300)
        return HANG_UP

    rows, committing, killed = events.generate(10), threading.Event(), threading.Event()
    table = lake.write("loop.t", rows, files=5)
    relayed.layers.append(when(is_commit, hold))
    kill_when(committing.is_set, tmp_path, through(relayed) + policy(layout=ACT))
    killed.set()
    left = stored(lake.warehouse)
    with serve(tmp_path, through(relayed) + policy()) as server, server.client() as client:
        wait_for(f"the operation to count as {status}", lambda: operations(client, "lake.loop.t", status))
    assert (stored(lake.warehouse), len(data_files(table))) == (left, files)
    assert read_back(table).equals(rows)


def statements(client):
    return client.rows("SELECT table_name, kind, priority FROM icepilot.intents WHERE score IS NULL ORDER BY id")


@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
def test_a_statement_is_an_intent_until_its_transaction_ends(lake, looping, ending):
    fragmented(lake, "loop.t")
    with looping(policy()) as (server, client), server.client() as writer:
        writer.rows("INSERT INTO loop.t VALUES (5, 0)")
        assert statements(client) == []
        for sql in ("BEGIN", "INSERT INTO loop.t VALUES (6, 0)", "DELETE FROM loop.t WHERE id = 0"):
            writer.rows(sql)
        assert statements(client) == [("lake.loop.t", "insert", "ingestion"), ("lake.loop.t", "delete", "erasure")]
        writer.rows(ending)
        wait_for("the intents to go", lambda: not statements(client))


def test_the_next_start_deletes_the_files_of_a_killed_transaction(lake, looping, tmp_path):
    def write_and_kill():
        with serve(tmp_path, lake.config() + policy()) as server, server.client() as client:
            client.rows("INSERT INTO loop.t VALUES (5, 0)")
            committed.update(stored(lake.warehouse))
            client.rows("BEGIN")
            client.rows("INSERT INTO loop.t VALUES (6, 0)")
            server.process.child.kill()
            server.process.child.wait()

    fragmented(lake, "loop.t")
    committed = set()
    with pytest.raises(RuntimeError, match="status -9"):
        write_and_kill()
    assert stored(lake.warehouse) > committed
    with looping(policy()) as (_, client):
        wait_for("the intent to go", lambda: not statements(client))
        assert (stored(lake.warehouse), client.value("SELECT count(*) FROM loop.t")) == (committed, 6)


def test_an_erasure_stops_a_compaction_which_is_done_afterwards(lake, looping, tmp_path):
    slow, private = fragmented(lake, "loop.slow"), fragmented(lake, "loop.private", 1, 100, version=3)
    # Opening a pipe blocks, so the compaction can't finish.
    pipe = slow.files()[0].path
    aside = pipe.rename(tmp_path / "aside")
    os.mkfifo(pipe)
    with looping(policy(layout=ACT, erase_deletes=True)) as (_, client):
        wait_for_kinds(client, slow, "compact", status="running")
        private.commit(*private.deletion_vectors({private.files()[0]: [7]}))
        wait_for_kinds(client, private, "compact")
        assert "compact" in kinds(client, slow, "interrupted")
        # Those who wait for the pipe are let go.
        held = os.open(pipe, os.O_RDWR)
        aside.replace(pipe)
        os.close(held)
        wait_for_kinds(client, slow, "compact")
    assert ([file.entry["record_count"] for file in private.files()], len(slow.files())) == ([99], 1)


def test_an_approval_outlasts_a_conflict(lake, relayed, tmp_path):
    def delete_first(request, upstream):
        relayed.layers.clear()
        table.delete("id = 0")
        return upstream(request)

    table = lake.write("loop.t", events.generate(12), files=6)
    relayed.layers.append(when(is_commit, delete_first))
    with serve(tmp_path, through(relayed) + policy(layout=ASK)) as server, server.client() as client:
        approvals = "SELECT id FROM icepilot.approvals"
        [(id,)] = wait_for("a request", lambda: client.rows(approvals))
        client.rows(f"CALL system.approve({id})")
        wait_for("a second attempt", lambda: operations(client, "lake.loop.t"))
        assert (len(operations(client, "lake.loop.t", "yielded")), client.rows(approvals)) == (1, [(id,)])
