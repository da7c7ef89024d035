"""Lineage from the plans of writes, from views, and from OpenLineage's events."""

import gzip
import json
import sqlite3
import time
from contextlib import closing

import pyarrow as pa
import pytest
import requests

from .harness.lake import Lake
from .harness.pipeline import report_run
from .harness.served import Served
from .harness.server import Login, serve
from .harness.wait import wait_for

CONFIG = """
[groups.readers.guards]
read_only = true
[roles.sales]
grants = [{ tables = "lake.sales.*", allow = ["all"] }]
[roles.looker]
grants = [{ tables = "lake.*", allow = ["select"] }]
[users]
looker = { password = "secret", roles = ["looker"] }
root = { password = "secret", admin = true }
reader = { password = "secret", group = "readers" }
seller = { password = "secret", roles = ["sales"] }
"""
ROOT = Login("root", "secret")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lineage")
    lake = Lake(folder)
    lake.write("raw.orders", pa.table({"id": [1], "customer": [1], "price": [2], "paid": [True], "unused": [0]}))
    lake.write("raw.customers", pa.table({"id": [1], "name": ["ana"]}))
    with serve(folder, lake.config() + CONFIG) as server:
        yield server


@pytest.fixture
def client(server):
    with server.client(login=ROOT) as client:
        yield client


def edges(client, table):
    columns = "replace(source_table, 'lake.raw.', ''), source_column, column_name, is_copy"
    return set(client.rows(f"SELECT {columns} FROM icepilot.lineage WHERE table_name = '{table}'"))


def post(server, body, user="root"):
    url = f"http://127.0.0.1:{server.ports['http']}/api/v1/lineage"
    return requests.post(url, body if isinstance(body, bytes) else json.dumps(body), auth=(user, "secret"), timeout=30)


def event(job, kind="COMPLETE", time="2026-01-01T00:00:00Z", **more):
    return {"eventType": kind, "eventTime": time, "job": {"namespace": "spark", "name": job}, **more}


@pytest.mark.parametrize(
    "statements",
    [
        ["CREATE TABLE {name} AS {query}"],
        ["CREATE VIEW {name} AS {query}"],
        ["CREATE TABLE {name} (name text, total numeric)", "INSERT INTO {name} {query}"],
        [
            "CREATE TABLE {name} (name text, total numeric)",
            "INSERT INTO {name} (total, name) SELECT total, name FROM ({query}) q",
        ],
    ],
)
def test_a_statement_gives_the_lineage_of_each_column(client, statements):
    name = f"raw.made_{sum(map(len, statements))}"
    query = (
        "SELECT name, sum(price) AS total FROM raw.orders JOIN raw.customers c ON c.id = customer WHERE paid GROUP BY 1"
    )
    for statement in statements:
        client.rows(statement.format(name=name, query=query))
    assert edges(client, f"lake.{name}") == {
        ("customers", "name", "name", True),
        ("orders", "price", "total", False),
        *[
            (table, column, "*", False)
            for table, column in [("customers", "id"), ("orders", "customer"), ("orders", "paid")]
        ],
    }


def test_lineage_follows_a_rename_and_ends_with_a_drop(client):
    client.rows("CREATE TABLE raw.counted AS SELECT count(*) AS n FROM raw.orders")
    client.rows("ALTER TABLE raw.counted RENAME TO recounted")
    assert (edges(client, "lake.raw.counted"), edges(client, "lake.raw.recounted")) == (
        set(),
        {("orders", None, None, False)},
    )
    client.rows("DROP TABLE raw.recounted")
    assert edges(client, "lake.raw.recounted") == set()


def test_a_statement_on_a_branch_leaves_no_lineage(server, client):
    client.rows("CREATE TABLE raw.tried (id bigint)")
    with server.client(login=ROOT) as branched:
        branched.rows("SET icepilot.branch = 'trial'")
        branched.rows("INSERT INTO raw.tried SELECT id FROM raw.orders")
    client.rows("INSERT INTO raw.tried SELECT id FROM raw.customers")
    assert edges(client, "lake.raw.tried") == {("customers", "id", "id", True)}


def test_a_view_that_no_longer_reads_a_table_loses_its_edges(client):
    client.rows("CREATE VIEW raw.replaced AS SELECT id FROM raw.orders")
    assert edges(client, "lake.raw.replaced") == {("orders", "id", "id", True)}
    client.rows("CREATE OR REPLACE VIEW raw.replaced AS SELECT 1::bigint AS id")
    assert edges(client, "lake.raw.replaced") == set()


def test_a_large_graph_is_listed_whole(tmp_path):
    with serve(tmp_path, Lake(tmp_path).config()) as server, server.client() as client:
        rows = [(f"lake.raw.t{number}", time.time_ns() // 1000) for number in range(100_001)]
        with closing(sqlite3.connect(tmp_path / "icepilot-data/store.db", timeout=60)) as store, store:
            insert = "INSERT INTO lineage VALUES (NULL, 'lake.raw.orders', '', ?, '', '', 'statement', 0, ?)"
            store.executemany(insert, rows)
        assert client.value("SELECT count(*) FROM icepilot.lineage") == len(rows)


def test_another_engines_view_is_read_for_its_tables(server, client):
    sql = {"type": "sql", "dialect": "spark", "sql": "SELECT `id` FROM `orders`"}
    version = {"version-id": 1, "timestamp-ms": 1, "schema-id": 0, "summary": {}, "default-namespace": ["raw"]}
    schema = {"type": "struct", "schema-id": 0, "fields": [{"id": 1, "name": "id", "type": "long", "required": False}]}
    body = {
        "name": "foreign",
        "schema": schema,
        "view-version": {**version, "representations": [sql]},
        "properties": {},
    }
    assert Served(server).send("POST", "namespaces/raw/views", body, auth=("root", "secret")).ok
    assert wait_for("its lineage", lambda: edges(client, "lake.raw.foreign")) == {("orders", None, None, False)}


@pytest.mark.parametrize("encode", [str.encode, lambda text: gzip.compress(text.encode())])
def test_an_event_as_spark_sends_it(server, client, encode):
    def located(table):
        link = {"namespace": "hive://metastore:9083", "name": f"raw.{table}", "type": "TABLE"}
        return {
            "namespace": "s3://bucket",
            "name": f"warehouse/raw.db/{table}",
            "facets": {"symlinks": {"identifiers": [link]}},
        }

    source, output = located("orders"), located("by_spark")
    field = {"namespace": source["namespace"], "name": source["name"], "field": "price"}
    copied = {"inputFields": [{**field, "transformations": [{"type": "DIRECT", "subtype": "IDENTITY"}]}]}
    output["facets"]["columnLineage"] = {"fields": {"cost": copied}}
    outside = {"namespace": "mysql://db:3306", "name": "raw.orders", "facets": None}
    assert post(server, encode(json.dumps(event("copy", inputs=[source, outside], outputs=[output])))).ok
    assert edges(client, "lake.raw.by_spark") == {
        (None, None, None, False),
        ("orders", None, None, False),
        ("orders", "price", "cost", True),
        ("mysql://db:3306/raw.orders", None, None, False),
    }


def test_a_failure_that_comes_late_or_twice_is_no_news(server, client):
    for kind, second in [("COMPLETE", 2), ("FAIL", 1), ("FAIL", 3), ("FAIL", 3)]:
        assert post(server, event("late", kind, f"2026-01-01T00:00:0{second}.000")).ok
        assert client.value("SELECT count(*) FROM icepilot.incidents WHERE summary LIKE '%spark/late%'") == (
            second == 3
        )
    audited = "SELECT kind, user_name FROM icepilot.audit WHERE detail = 'reported that job \"spark/late\" failed'"
    assert wait_for("its record", lambda: client.rows(audited)) == [("incident", "root")]


@pytest.mark.parametrize(
    ("user", "inputs", "outputs", "status"),
    [
        ("seller", ["sales.leads"], ["sales.deals"], 200),
        ("seller", ["sales.leads", "raw.orders"], ["sales.deals"], 403),
        ("seller", ["sales.leads"], ["sales.deals", "raw.orders"], 403),
        ("seller", ["raw.orders"], ["out/side"], 403),
        ("seller", ["in/side"], ["out/side"], 200),
        ("looker", ["raw.orders"], ["out/side"], 403),
        ("looker", [], [], 403),
    ],
)
def test_an_event_takes_the_rights_of_its_job(server, client, user, inputs, outputs, status):
    job = "-".join([user, *inputs, *outputs])
    inputs, outputs = ([{"namespace": "iceberg", "name": name} for name in names] for names in (inputs, outputs))
    assert post(server, event(job, inputs=inputs, outputs=outputs), user).status_code == status
    assert client.value(f"SELECT count(*) > 0 FROM icepilot.lineage WHERE job = 'spark/{job}'") == (status == 200)


def test_only_a_writer_speaks_for_a_table_and_only_a_reader_sees_its_lineage(server, client):
    outputs = [{"namespace": "lake", "name": "raw.orders"}]
    assert post(server, event("load", outputs=outputs)).ok
    assert [post(server, event("load", "FAIL"), user).status_code for user in ("reader", "seller", "nobody")] == [
        403,
        403,
        401,
    ]
    assert "orders" not in post(server, event("load", "FAIL"), "seller").text
    with pytest.raises(Exception, match="401"):
        report_run(server, "load", "FAIL")
    with server.client(login=Login("seller", "secret")) as seller:
        assert seller.rows("SELECT * FROM icepilot.lineage WHERE table_name NOT LIKE 'lake.sales.%'") == []


@pytest.mark.parametrize(
    ("body", "status", "problem"),
    [
        (b"", 400, "no OpenLineage event"),
        (b"\x1f\x8bnot gzip", 400, "no OpenLineage event"),
        ({"job": {"namespace": "a", "name": "b"}}, 400, "eventTime"),
        (event("x", time="yesterday"), 400, "eventTime is no time"),
        (event("x" * 5000), 400, "over 2048 bytes"),
        (gzip.compress(b" " * (9 << 20)), 413, "an event can take"),
        (event("x", **{side: [{"namespace": "a", "name": "b"}] * 300 for side in ("inputs", "outputs")}), 413, "edges"),
    ],
    ids=range(7),
)
def test_a_bad_event_is_refused_by_its_cause(server, body, status, problem):
    answer = post(server, body)
    assert answer.status_code == status
    assert problem in answer.json()["error"]["message"]
