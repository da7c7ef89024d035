"""The system tables and the HTTP routes."""

import datetime as dt
from urllib.error import HTTPError

import pytest

from .harness import events
from .harness.clients import tagged
from .harness.lake import data_files, local_path
from .harness.server import serve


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
