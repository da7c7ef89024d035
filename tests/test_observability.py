"""The system tables, the log, retention and the HTTP routes."""

import datetime as dt
import json
import re
import signal
import sqlite3
from contextlib import closing
from urllib.error import HTTPError

import psycopg
import pytest

from .harness import events
from .harness.clients import ALL_PROTOCOLS, tagged
from .harness.lake import data_files, local_path
from .harness.server import Login, serve, write_config
from .harness.wait import wait_for

ANA = Login("ana", "secret-of-ana")
LOGGED = """
audit_key = "secret-of-the-audit-chain-0123456789"
[telemetry]
log_format = "json"
[users.ana]
password = "secret-of-ana"
admin = true
[groups.default.guards]
mask = { "lake.shop.customers.email" = "hash" }
"""


def log_of(server):
    """Each whole line so far."""
    return [json.loads(line) for line in server.process.output().split("\n")[:-1]]


def reload(server, folder, config):
    write_config(folder, config)
    server.process.child.send_signal(signal.SIGHUP)


def store_of(folder):
    return sqlite3.connect(folder / "icepilot-data/store.db", isolation_level=None)


def numbers_stored(store):
    texts = store.execute("SELECT sql FROM queries ORDER BY id").fetchall()
    return [int(found[1]) for (sql,) in texts if (found := re.fullmatch(r"SELECT (\d+)", sql))]


def test_a_query_is_recorded(server, protocol, engine):
    started = dt.datetime.now(dt.timezone.utc)
    with server.client(protocol, engine) as client:
        _, record = client.observe("SELECT o.qty FROM shop.orders o WHERE o.id > 104 AND status = 'paid'")
    expected = {"user_name": "anyone", "group_name": "default", "protocol": protocol, "engine": engine}
    expected |= {"status": "ok", "error": None, "rows": 2, "files_scanned": 1, "tables": "lake.shop.orders"}
    assert {name: record[name] for name in expected} == expected
    filtered = {column.strip() for column in record["filter_columns"].split(",")}
    assert filtered == {"lake.shop.orders.id", "lake.shop.orders.status"}
    assert record["bytes_scanned"] > 0
    assert record["duration_ms"] > 0
    assert re.fullmatch("[0-9a-f]{32}", record["query_id"])
    assert engine in record["routing"]
    assert abs(record["started_at"] - started) < dt.timedelta(minutes=1)


@pytest.mark.parametrize(
    ("sql", "sqlstate"),
    [("SELECT n / (n - n) FROM demo.nums", "22012"), ("SELECT * FROM demo.nothing", "42P01"), ("SELEC 1", "42601")],
)
def test_a_failure_is_recorded(client, sql, sqlstate):
    sql, tag = tagged(sql)
    message = client.refusal(sql, sqlstate)
    record = client.recorded(tag)
    assert (record["status"], record["sqlstate"]) == ("failed", sqlstate)
    assert record["error"] in message


def test_records_survive_a_restart(lake, tmp_path):
    sql, tag = tagged("SELECT count(*) FROM demo.nums WHERE n > 7")
    with serve(tmp_path, lake.config()) as server, server.client() as client:
        client.rows(sql)
    with serve(tmp_path, lake.config()) as server, server.client() as client:
        record = client.recorded(tag)
        assert (record["status"], record["filter_columns"]) == ("ok", "lake.demo.nums.n")
        assert client.observe("SELECT 1")[1]["id"] != record["id"]


def test_the_log_keeps_the_newest_queries(lake, tmp_path):
    with serve(tmp_path, lake.config()) as server, server.client() as client:
        for number in range(30):
            client.rows(f"SELECT {number}")
    with (
        serve(tmp_path, lake.config() + "[telemetry]\nmax_queries = 20\n") as server,
        closing(store_of(tmp_path)) as store,
    ):
        # Asking by SQL would add queries.
        wait_for("the purge at the start", lambda: numbers_stored(store) == list(range(10, 30)))
        reload(server, tmp_path, lake.config() + "[telemetry]\nmax_queries = 5\n")
        wait_for("the purge at the reload", lambda: numbers_stored(store) == list(range(25, 30)))


def test_old_queries_are_purged_and_the_audit_chain_is_not(lake, tmp_path):
    with serve(tmp_path, lake.config()) as server, server.client() as client:
        for days in (0, 2, 29, 31):
            client.rows(f"SELECT {days}")
        [first_record] = client.rows("SELECT min(id) FROM icepilot.audit")
    with closing(store_of(tmp_path)) as store:
        store.execute("UPDATE queries SET started_at = started_at - substr(sql, 8) * 86400000000")
        with serve(tmp_path, lake.config()) as server, server.client() as client:
            wait_for("the default of 30 days", lambda: numbers_stored(store) == [0, 2, 29])
            reload(server, tmp_path, lake.config() + '[telemetry]\nkeep = "1d"\n')
            wait_for("the purge at the reload", lambda: numbers_stored(store) == [0])
            assert client.rows("SELECT min(id) FROM icepilot.audit") == [first_record]


def test_a_json_line_tells_of_each_query(lake, tmp_path):
    with serve(tmp_path, LOGGED + lake.config()) as server:
        records = []
        for protocol in ALL_PROTOCOLS:
            with server.client(protocol, login=ANA) as client:
                records.append(client.observe("SELECT n FROM demo.nums WHERE n < 4")[1])
                sql, tag = tagged("SELECT * FROM demo.nothing")
                client.refusal(sql, "42P01")
                records.append(client.recorded(tag))
    log = log_of(server)
    for line in log:
        assert dt.datetime.strptime(line["timestamp"], "%Y-%m-%dT%H:%M:%S.%f%z").utcoffset() == dt.timedelta(0)
        assert line["level"].lower() in ("info", "warn")
        assert line["message"]
    for record in records:
        [line] = [it for it in log if it["message"] == "query ended" and it["query_id"] == record["query_id"]]
        assert (line["user"], line["group"]) == (record["user_name"], record["group_name"])
        assert [line[key] for key in ("protocol", "status", "rows")] == [
            record[key] for key in ("protocol", "status", "rows")
        ]
        assert line["duration_ms"] == pytest.approx(record["duration_ms"], abs=1)
        assert record["engine"] is None or line["engine"] == record["engine"]


def test_a_warning_inside_a_query_has_its_id(lake, tmp_path):
    table = lake.write("observed.lost", events.generate(10))
    local_path(data_files(table)[0]).write_bytes(b"not Parquet")
    with (
        serve(tmp_path, LOGGED + lake.config(), {"RUST_LOG": "icepilot=debug"}) as server,
        server.client(login=ANA) as client,
    ):
        sql, tag = tagged("SELECT sum(reading) FROM observed.lost")
        with pytest.raises(psycopg.Error):
            client.rows(sql)
        query_id = client.recorded(tag)["query_id"]
    assert [line for line in log_of(server) if line.get("query_id") == query_id and line["message"] != "query ended"]


def test_the_json_log_holds_no_secret_and_no_broken_line(lake, tmp_path):
    config = LOGGED + lake.config()
    with serve(tmp_path, config, {"RUST_LOG": "icepilot=debug"}) as server:
        with server.client(login=ANA) as client:
            client.rows("SELECT id FROM shop.customers WHERE email = 'secret-of-a-customer'")
            client.refusal("SELECT 'secret-of-a-customer'::integer FROM shop.customers", "22P02")
        with pytest.raises(psycopg.OperationalError):
            psycopg.connect(server.dsn(), user='two\nlines "quoted" \\', password="secret-of-a-typist")
        reload(server, tmp_path, config + '[users.bo]\npasword = "secret-of-bo"\nadmn = true\n')
        server.process.wait_for_output("the config was not reloaded")
    assert len(log_of(server)) == len(server.process.output().splitlines())
    assert "secret-of" not in server.process.output()


@pytest.mark.parametrize(
    ("settings", "is_logged"),
    [("", False), ("log_queries = true", True), ('log_format = "json"\nlog_queries = false', False)],
)
def test_the_line_for_each_query_is_a_setting(lake, tmp_path, settings, is_logged):
    with serve(tmp_path, f"{lake.config()}[telemetry]\n{settings}\n") as server, server.client() as client:
        _, record = client.observe("SELECT 1")
    assert (record["query_id"] in server.process.output()) == is_logged


def test_health_comes_from_metadata_alone(lake, client):
    table = lake.write("observed.fragmented", events.generate(800), files=8)
    files = data_files(table)
    for file in files:
        local_path(file).unlink()

    [health] = client.records("SELECT * FROM icepilot.tables WHERE name = 'lake.observed.fragmented'")
    expected = {"status": "warning", "rows": 800, "bytes": sum(file.file_size_in_bytes for file in files)}
    expected |= {"data_files": 8, "small_files": 8, "delete_files": 0, "manifests": 8, "snapshots": 8}
    expected |= {"snapshot_id": table.current_snapshot().snapshot_id}
    assert {name: health[name] for name in expected} == expected


def test_system_tables_answer_whatever_engine_is_pinned(pinned):
    assert pinned.value("SELECT status FROM icepilot.tables WHERE name = 'lake.demo.nums'") == "healthy"
    assert pinned.value("SELECT count(*) FROM icepilot.operations WHERE table_name = 'lake.demo.nums'") == 0


def test_http_routes(server, client):
    server.get("/healthz")
    server.get("/readyz")
    client.observe("SELECT count(*) FROM demo.nums")
    assert "# TYPE icepilot_queries_running gauge" in server.get("/metrics")
    with pytest.raises(HTTPError, match="404"):
        server.get("/nothing")
