"""Bad input gets a message that names the cause. The session and the server go on."""

import os
import re
import socket
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pyarrow as pa
import pytest

from .harness.lake import Lake, data_files, local_path
from .harness.process import run
from .harness.server import LISTENERS, write_config


@pytest.mark.parametrize(
    ("sql", "sqlstate", "cause"),
    [
        ("SELEC 1", "42601", "SELEC"),
        ("SELECT 'open", "42601", "(?i)unterminated"),
        ("SELECT * FROM demo.nothing", "42P01", "nothing"),
        ("SELECT * FROM nowhere.nums", "42P01", "nowhere"),
        ("SELECT missing FROM demo.nums", "42703", "missing"),
        ("SELECT frobnicate(n) FROM demo.nums", "42883", "frobnicate"),
        pytest.param("SELECT " + "(" * 5000 + "1" + ")" * 5000, "54001", "", id="nested parentheses"),
        pytest.param("SELECT * FROM (" * 2000 + "SELECT 1" + ") t" * 2000, "54001", "", id="nested subqueries"),
        pytest.param("SELECT 1" + " + 1" * 50_000, "54001", "", id="a long chain"),
    ],
)
def test_bad_sql(server, protocol, sql, sqlstate, cause):
    with server.client(protocol) as client:
        assert re.search(cause, client.refusal(sql, sqlstate))
        assert client.value("SELECT 1") == 1


@pytest.mark.parametrize("read_before", [False, True], ids=["cold", "cached"])
@pytest.mark.parametrize("sqlstate", ["58P01", "XX001"], ids=["missing", "truncated"])
def test_a_damaged_data_file(lake, pinned, engine, sqlstate, read_before):
    name = f"damaged.{engine}_{sqlstate}_{read_before}".lower()
    path = local_path(data_files(lake.write(name, pa.table({"a": range(1000), "b": range(1000)})))[0])
    if read_before:
        assert pinned.value(f"SELECT sum(a) FROM {name}") == 499500
    if sqlstate == "58P01":
        path.unlink()
    else:
        os.truncate(path, 100)
    assert path.name in pinned.refusal(f"SELECT sum(b) FROM {name}", sqlstate)
    assert pinned.value("SELECT count(*) FROM demo.nums") == 500


def test_a_data_file_that_is_not_what_its_manifest_says(lake, pinned, engine):
    table = lake.write(f"damaged.{engine}_overwritten", pa.table({"a": range(1000)}))
    path = local_path(data_files(table)[0])
    path.write_bytes(b"\xff" * path.stat().st_size)
    assert path.name in pinned.refusal(f"SELECT sum(a) FROM damaged.{engine}_overwritten", "XX001")


@pytest.mark.parametrize("damage", ["missing", "empty", "truncated", "overwritten"])
@pytest.mark.parametrize("kind", ["metadata", "manifest_list", "manifest"])
def test_a_damaged_metadata_file_spoils_only_its_table(lake, client, tmp_path, kind, damage):
    name = f"damaged.{kind}_{damage}"
    table = Lake(tmp_path).write(name, pa.table({"a": [1]}))
    snapshot = table.current_snapshot()
    locations = {
        "metadata": table.metadata_location,
        "manifest_list": snapshot.manifest_list,
        "manifest": snapshot.manifests(table.io)[0].manifest_path,
    }
    path = Path(locations[kind].removeprefix("file://"))
    whole = path.read_bytes()
    # The table joins the served catalog once the file is damaged, so that nothing has it cached.
    if damage == "missing":
        path.unlink()
    else:
        path.write_bytes({"empty": b"", "truncated": whole[:-20], "overwritten": b"\xff" * len(whole)}[damage])
    with listed(lake, name, table.metadata_location):
        assert path.name in client.refusal(f"SELECT a FROM {name}", "58P01" if damage == "missing" else "XX001")
        problems = dict(client.rows("SELECT name, problem FROM icepilot.tables"))
    assert path.name in problems[f"lake.{name}"]
    assert problems["lake.demo.nums"] is None


@contextmanager
def listed(lake, name, metadata_location):
    """Puts a table in the catalog for a while. PyIceberg would read it first."""
    with closing(sqlite3.connect(lake.uri.removeprefix("sqlite:///"), timeout=30, isolation_level=None)) as catalog:
        columns = "catalog_name, table_namespace, table_name, metadata_location"
        catalog.execute(
            f"INSERT INTO iceberg_tables ({columns}) VALUES (?, ?, ?, ?)",
            (lake.name, *name.split("."), metadata_location),
        )
        try:
            yield
        finally:
            catalog.execute("DELETE FROM iceberg_tables WHERE metadata_location = ?", (metadata_location,))


def test_bytes_that_are_no_protocol_harm_nobody(server, client):
    for port in server.ports.values():
        with socket.create_connection(("127.0.0.1", port)) as stranger:
            stranger.sendall(b"\xff" * 64)
    assert client.value("SELECT 1") == 1
    server.get("/readyz")


@pytest.mark.parametrize("listener", LISTENERS)
def test_a_port_in_use(tmp_path, listener):
    with socket.create_server(("127.0.0.1", 0)) as occupant:
        port = occupant.getsockname()[1]
        result = run(tmp_path, "serve", "--config", write_config(tmp_path, "", **{listener: port}))
    assert result.returncode != 0
    assert f"127.0.0.1:{port}" in result.stderr
    assert "in use" in result.stderr


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("[groups.agents", ""),
        ("[groups.agents.guards]\nread_onyl = true", "read_onyl"),
        ('[groups.agents.guards]\nmax_scan = "plenty"', "plenty"),
        ('[groups.agents.guards]\nmask = { "lake.a.b.c" = "blur" }', "blur"),
        ('[groups.agents]\nengines = ["oracle"]', "oracle"),
        ('[users.ana]\npassword = "x"\ngroup = "ghosts"', "ghosts"),
        ('[users.ana]\npassword = "${ICEPILOT_NEVER_SET}"', "ICEPILOT_NEVER_SET"),
    ],
)
def test_a_bad_config_names_its_line(tmp_path, config, cause):
    path = write_config(tmp_path, config)
    result = run(tmp_path, "serve", "--config", path)
    assert result.returncode != 0
    assert f"icepilot.toml:{len(path.read_text().splitlines())}" in result.stderr
    assert cause in result.stderr


def test_a_missing_config(tmp_path):
    result = run(tmp_path, "serve", "--config", "absent.toml")
    assert result.returncode != 0
    assert "absent.toml" in result.stderr


def test_a_short_statement_that_expands_without_bound_is_refused(client):
    doublings = "".join(f", a{n + 1} AS (SELECT x FROM a{n} UNION ALL SELECT x FROM a{n})" for n in range(12))
    client.refusal(f"WITH a0 AS (SELECT 1 AS x){doublings} SELECT count(*) FROM a12", "54001")
