"""Each table has one replica that maintains it, and the others take over when that one is gone."""

import os
import random
import signal
import threading
import uuid
from collections import Counter
from contextlib import contextmanager

import psycopg
import pytest

from .harness.lake import Lake, catalog_config
from .harness.layout import operations
from .harness.pipeline import Pipeline, received, receiver, wait_for_incident
from .harness.relay import forward, relay
from .harness.replicas import ROOT, ROOT_USER, outcome, run_replicas, store_config
from .harness.rest import is_commit, when
from .harness.served import Served
from .harness.server import serve
from .harness.services import POSTGRES_PASSWORD, POSTGRES_USER
from .harness.wait import wait_for
from .upkeep import (
    ACT,
    DAY,
    add_files,
    add_history,
    done_to,
    fragmented,
    kinds,
    neglected,
    policy,
    settle,
    stored,
    wait_for_kinds,
)

# Under the ten seconds after which a silent replica is dropped anyway.
AT_ONCE = 8


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path)


@pytest.fixture
def config(lake, postgres_database):
    return (
        store_config(postgres_database)
        + lake.config()
        + ROOT_USER
        + policy(layout=ACT, retention=ACT, check_every="300ms")
    )


def maintainers(replica):
    with replica.server.client(login=ROOT) as client:
        return dict(client.rows("SELECT name, maintained_by FROM icepilot.tables"))


def table_of(lake, replica):
    """A new table that is in need of nothing, and that `replica` maintains."""
    for _ in range(40):
        table = fragmented(lake, f"loop.t{uuid.uuid4().hex[:8]}", files=1)
        if wait_for("its maintainer", lambda name=table.name: maintainers(replica).get(f"lake.{name}")) == replica.name:
            return table
    raise AssertionError(f"{replica.name} gets no table")


def leaders(replica):
    return [(it["name"], it["leads"]) for it in replica.api.get("/replicas")["replicas"]]


def commits(table):
    """How many snapshots each operation has made."""
    made = (snapshot["summary"].get("icepilot.operation-id") for snapshot in table.metadata()["snapshots"])
    return Counter(filter(None, made))


@contextmanager
def stuck(table, folder):
    """Gives the table small files, and one that can't be read until the end: opening a pipe blocks."""
    pipe = table.files()[0].path
    aside = pipe.rename(folder / "aside")
    os.mkfifo(pipe)
    add_files(table, 5)
    try:
        yield
    finally:
        held = os.open(pipe, os.O_RDWR)
        aside.replace(pipe)
        os.close(held)


def test_the_tables_are_shared_out_and_each_need_is_met_once(lake, config, tmp_path):
    with run_replicas(tmp_path, config, config) as pair, pair[1].server.client(login=ROOT) as client:
        own = [table_of(lake, replica) for replica in pair]
        assert maintainers(pair[0]) == maintainers(pair[1])
        for replica, table in zip(pair, own, strict=True):
            add_files(table, 5)
            wait_for_kinds(client, table, "compact")
            wait_for("its count", lambda it=replica: it.server.metric("icepilot_operations_total"))
        assert [replica.server.metric("icepilot_operations_total") for replica in pair] == [1, 1]

        tables = [neglected(lake, f"loop.neglected{number}") for number in range(4)]
        for table in tables:
            wait_for_kinds(client, table, "compact", "expire")
            assert {"compact", "expire"} <= done_to(table)
        assert [kinds(client, table).count("compact") for table in own + tables] == [1] * 6
        assert client.rows("SELECT * FROM icepilot.operations WHERE status IN ('yielded', 'interrupted')") == []

        # A call works on any replica.
        add_files(own[0], 2)
        client.rows(f"CALL system.rewrite_data_files('{own[0].name}', options => map('rewrite-all', 'true'))")
        assert len(own[0].files()) == 1


def test_expiry_spares_what_is_being_read_on_the_other_replica(lake, config, tmp_path):
    with (
        run_replicas(tmp_path, config, config) as (maintainer, other),
        maintainer.server.client(login=ROOT) as writer,
        other.server.client(login=ROOT) as reader,
    ):
        # Its only snapshot is past its retention, and stays only for as long as it is the current one.
        table = add_history(table_of(lake, maintainer), 1, seconds_ago=6 * DAY)
        reader.rows("BEGIN")
        assert reader.value(f"SELECT count(*) FROM {table.name}") == 1
        settle(maintainer.server, writer)
        writer.rows(f"UPDATE {table.name} SET id = 7")
        settle(maintainer.server, writer)
        assert reader.rows(f"SELECT id FROM {table.name}") == [(0,)]


def test_a_killed_replicas_tables_work_and_lead_are_taken_over(lake, config, tmp_path):
    with receiver() as hook:
        config += f'[[notifications]]\ntype = "generic"\nurl = "{hook.url}"\n'
        config += '[[policies]]\ntables = "lake.shop.*"\nautonomy = { layout = "observe", quality = "suggest" }\n'
        with run_replicas(tmp_path, config, config) as (doomed, heir), heir.server.client(login=ROOT) as client:
            table, written = table_of(lake, doomed), fragmented(lake, "loop.written", files=1)
            before = stored(written.metadata()["location"])
            pipelines = [Pipeline(lake, name, random.Random(1)).start() for name in ("shop.early", "shop.late")]
            pipelines[0].load(nulls=1, is_bad=True)
            wait_for("the first notification", lambda: received(hook))
            with stuck(table, tmp_path), doomed.server.client(login=ROOT) as writer:
                wait_for_kinds(client, table, "compact", status="running")
                writer.rows("BEGIN")
                writer.rows(f"INSERT INTO {written.name} VALUES (1, 0)")
                assert stored(written.metadata()["location"]) > before
                doomed.kill()
            pipelines[1].load(nulls=1, is_bad=True)

            wait_for_kinds(client, table, "compact")
            wait_for_kinds(client, table, "compact", status="interrupted")
            [done] = operations(client, f"lake.{table.name}")
            assert (commits(table), len(table.files())) == ({done["operation_id"]: 1}, 1)
            assert client.rows(f"SELECT id FROM {table.name} ORDER BY id") == [(n,) for n in range(6)]
            wait_for("the transaction's files to go", lambda: stored(written.metadata()["location"]) == before)
            assert (set(maintainers(heir).values()), leaders(heir)) == ({heir.name}, [(heir.name, True)])

            expected = [wait_for_incident(client, pipeline.full_name)["id"] for pipeline in pipelines]
            wait_for("the second notification", lambda: len(received(hook)) > 1)
            assert [it["incident"]["id"] for it in received(hook)] == expected


def test_a_clean_stop_hands_over_at_once(lake, config, tmp_path):
    with run_replicas(tmp_path, config, config) as (leaving, heir), heir.server.client(login=ROOT) as client:
        table = table_of(lake, leaving)
        leaving.stop()
        wait_for("the handover", lambda: leaders(heir) == [(heir.name, True)], AT_ONCE)
        add_files(table, 5)
        wait_for_kinds(client, table, "compact")


def test_a_restart_in_the_same_data_dir_frees_what_it_held(lake, config, tmp_path):
    with run_replicas(tmp_path, config) as [replica]:
        table = table_of(lake, replica)
        with stuck(table, tmp_path), replica.server.client(login=ROOT) as client:
            wait_for_kinds(client, table, "compact", status="running")
            replica.kill()
        replica.start()
        assert leaders(replica) == [(replica.name, True)]
        with replica.server.client(login=ROOT) as client:
            wait_for("the work to be done", lambda: "compact" in kinds(client, table), AT_ONCE)
            wait_for_kinds(client, table, "compact", status="interrupted")


def test_one_that_is_cut_off_from_the_store_stops_maintaining_and_comes_back(lake, config, postgres_database, tmp_path):
    def is_resting():
        before = cut_off.server.metric("icepilot_table_checks_total")
        enough = other.server.metric("icepilot_table_checks_total") + 4 * len(maintainers(other))
        wait_for("checks by the other", lambda: other.server.metric("icepilot_table_checks_total") >= enough)
        return cut_off.server.metric("icepilot_table_checks_total") == before

    role = f"replica_{uuid.uuid4().hex}"
    with psycopg.connect(postgres_database, autocommit=True) as database:
        database.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{POSTGRES_PASSWORD}'")
        database.execute(f"GRANT CREATE ON SCHEMA public TO {role}")
        own_config = config.replace(f"//{POSTGRES_USER}:", f"//{role}:")
        with run_replicas(tmp_path, own_config, config) as (cut_off, other), other.server.client(login=ROOT) as client:
            table, name = table_of(lake, cut_off), cut_off.name
            database.execute(f"ALTER ROLE {role} NOLOGIN")
            database.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = %s", [role])
            add_files(table, 5)
            wait_for_kinds(client, table, "compact")
            assert is_resting()
            assert (cut_off.server.metric("icepilot_operations_total"), list(commits(table).values())) == (0, [1])

            database.execute(f"ALTER ROLE {role} LOGIN")
            wait_for("it to join as the youngest", lambda: leaders(other) == [(other.name, True), (name, False)])
            cut_off.wait_for_replicas(2)
            add_files(table := table_of(lake, cut_off), 5)
            wait_for_kinds(client, table, "compact")


@pytest.mark.full
def test_one_that_freezes_on_the_way_to_a_commit_cannot_repeat_its_heirs_work(lake, postgres_database, tmp_path):
    def freeze(request, upstream):
        relayed.layers.clear()
        frozen.server.process.child.send_signal(signal.SIGSTOP)
        thawed.wait(timeout=300)
        return upstream(request)

    thawed = threading.Event()
    with serve(tmp_path, lake.config() + policy()) as host, relay(forward(Served(host).uri)) as relayed:
        catalog = catalog_config("lake", {"type": "rest", "uri": relayed.url, "refresh": "0s"})
        config = store_config(postgres_database) + catalog + ROOT_USER + policy(layout=ACT, check_every="300ms")
        with run_replicas(tmp_path, config, config) as (frozen, heir), heir.server.client(login=ROOT) as client:
            table = table_of(lake, frozen)
            relayed.layers.append(when(is_commit, freeze))
            add_files(table, 5)
            try:
                wait_for_kinds(client, table, "compact")
            finally:
                frozen.server.process.child.send_signal(signal.SIGCONT)
                thawed.set()
            heir.wait_for_replicas(2)
            with frozen.server.client(login=ROOT) as thawed_client:
                wait_for(
                    "it to write", lambda: outcome(thawed_client, f"DELETE FROM {table.name} WHERE id < 0") == "ok"
                )
            frozen.stop()
            [done] = operations(client, f"lake.{table.name}")
            assert commits(table) == {done["operation_id"]: 1}
            assert client.rows(f"SELECT id FROM {table.name} ORDER BY id") == [(n,) for n in range(6)]
