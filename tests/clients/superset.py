"""Drives Apache Superset through its API, as its pages do. Argument: the environment in which it is installed."""

import datetime as dt
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import requests

from ..harness.lake import Lake
from ..harness.server import serve
from ..harness.services import free_port
from ..harness.wait import wait_for
from .programs import run

TABLES = """
CREATE SCHEMA shop;
CREATE TABLE shop.orders (id bigint NOT NULL, placed_at timestamptz, region text, total numeric(12,2));
INSERT INTO shop.orders VALUES
  (1, '2024-01-05 10:00+00', 'east', 10.50), (2, '2024-01-20 10:00+00', 'west', 20),
  (3, '2024-02-01 00:00+00', 'east', 30.25), (4, '2024-02-29 23:59+00', 'east', 1), (5, '2025-01-01', 'west', 100);
CREATE VIEW shop.large AS SELECT * FROM shop.orders WHERE total > 25;
"""


class Api:
    def __init__(self, url, password):
        self.url, self.http = url, requests.Session()
        self.http.trust_env = False
        token = self.post("security/login", username="admin", password=password, provider="db")["access_token"]
        self.http.headers["Authorization"] = f"Bearer {token}"

    def get(self, path):
        return self.answer(self.http.get(f"{self.url}/api/v1/{path}", timeout=300))

    def post(self, path, **body):
        return self.answer(self.http.post(f"{self.url}/api/v1/{path}", json=body, timeout=300))

    def answer(self, response):
        if not response.ok:
            raise RuntimeError(f"{response.url} answered {response.status_code}: {response.text}")
        return response.json()


@contextmanager
def run_superset(prefix, folder):
    password, port, log = secrets.token_hex(), free_port(), folder / "superset.log"
    config = folder / "superset_config.py"
    config.write_text(f"SECRET_KEY = {secrets.token_hex()!r}\nWTF_CSRF_ENABLED = False\nTALISMAN_ENABLED = False\n")
    variables = {"SUPERSET_HOME": str(folder), "SUPERSET_CONFIG_PATH": str(config)}
    admin = ["--username=admin", "--firstname=A", "--lastname=B", "--email=admin@example.com", f"--password={password}"]
    for arguments in (["db", "upgrade"], ["fab", "create-admin", *admin], ["init"]):
        print(f"superset {' '.join(arguments[:2])}", flush=True)
        run(prefix / "bin/superset", *arguments, folder=folder, variables=variables)
    command = [prefix / "bin/superset", "run", "--host=127.0.0.1", f"--port={port}"]
    with log.open("w") as output:
        child = subprocess.Popen(command, cwd=folder, env=os.environ | variables, stdout=output, stderr=output)
    try:
        wait_for("Superset to start", lambda: child.poll() is not None or "Running on" in log.read_text(), 300)
        yield Api(f"http://127.0.0.1:{port}", password)
    except BaseException:
        print(log.read_text()[-10_000:], file=sys.stderr)
        raise
    finally:
        child.terminate()
        child.wait()


def check(what, found, expected):
    if found != expected:
        raise AssertionError(f"{what}: expected {expected}, found {found}")
    print(f"{what}: {found}", flush=True)


def add_database(api, url):
    check("connection", api.post("database/test_connection/", sqlalchemy_uri=url)["message"], "OK")
    return api.post("database/", database_name="icepilot", sqlalchemy_uri=url)["id"]


def browse(api, database):
    check("schema shop is listed", "shop" in api.get(f"database/{database}/schemas/")["result"], True)
    tables = api.get(f"database/{database}/tables/?q=(schema_name:shop)")["result"]
    check("tables", [(table["value"], table["type"]) for table in tables], [("large", "view"), ("orders", "table")])
    columns = api.get(f"database/{database}/table_metadata/?schema=shop&name=orders")["columns"]
    types = {"id": "BIGINT", "placed_at": "TIMESTAMP", "region": "TEXT", "total": "NUMERIC(12, 2)"}
    check("columns", {column["name"]: column["longType"] for column in columns}, types)


def chart(api, database):
    """A time series of the totals in 2024, by month and region."""
    dataset = api.post("dataset/", database=database, schema="shop", table_name="orders")["id"]
    month = {"columnType": "BASE_AXIS", "expressionType": "SQL", "sqlExpression": "placed_at", "timeGrain": "P1M"}
    total = {"expressionType": "SIMPLE", "aggregate": "SUM", "column": {"column_name": "total"}, "label": "sales"}
    query = {
        "columns": [month | {"label": "month"}, "region"],
        "metrics": [total, "count"],
        "filters": [{"col": "placed_at", "op": "TEMPORAL_RANGE", "val": "2024-01-01 : 2025-01-01"}],
        "orderby": [[total, False]],
        "row_limit": 100,
    }
    [result] = api.post("chart/data", datasource={"id": dataset, "type": "table"}, queries=[query])["result"]
    points = [(day(row["month"]), row["region"], row["sales"], row["count"]) for row in result["data"]]
    expected = [("2024-02-01", "east", 31.25, 2), ("2024-01-01", "west", 20, 1), ("2024-01-01", "east", 10.5, 1)]
    check("chart", points, expected)


def sql_lab(api, database):
    result = api.post("sqllab/execute/", database_id=database, schema="shop", sql="SELECT id FROM large ORDER BY id")
    check("SQL Lab", result["data"], [{"id": 3}, {"id": 5}])


def day(milliseconds):
    return dt.datetime.fromtimestamp(milliseconds / 1000, dt.timezone.utc).date().isoformat()


def main(prefix):
    with tempfile.TemporaryDirectory(prefix="icepilot-superset-") as name:
        folder = Path(name)
        with run_superset(Path(prefix), folder) as api, serve(folder, Lake(folder).config()) as server:
            with server.postgres() as connection:
                connection.execute(TABLES)
            database = add_database(api, server.dsn())
            for step in (browse, chart, sql_lab):
                step(api, database)


if __name__ == "__main__":
    main(*sys.argv[1:])
