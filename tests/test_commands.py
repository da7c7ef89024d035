"""`import`, `health` and `demo`."""

import datetime as dt
import re

import psycopg
import pyarrow.parquet as pq

from .harness import events
from .harness.lake import Lake, read_back, split
from .harness.process import launch, run
from .harness.server import serve, write_config


def succeed(folder, *arguments):
    result = run(folder, *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_imported_parquet_is_read_by_pyiceberg(tmp_path):
    lake, rows = Lake(tmp_path), events.generate(3000)
    write_config(tmp_path, lake.config())
    for number, part in enumerate(split(rows, 3)):
        pq.write_table(part, tmp_path / f"{number}.parquet")
    succeed(tmp_path, "import", "iot.events", "0.parquet", "1.parquet")
    succeed(tmp_path, "import", "iot.events", "2.parquet")
    assert read_back(lake.catalog.load_table("iot.events")).equals(rows)


def test_imported_csv_is_served_from_the_embedded_lake(tmp_path):
    (tmp_path / "orders.csv").write_text('id,note,placed\n1,"a, ""b""",2024-02-29\n2,李雷,\n', encoding="utf-8")
    succeed(tmp_path, "import", "shop.orders", "orders.csv")
    with serve(tmp_path) as server, server.client() as client:
        rows = client.rows("SELECT id, note, placed FROM shop.orders ORDER BY id")
    assert rows == [(1, 'a, "b"', dt.date(2024, 2, 29)), (2, "李雷", None)]


def test_a_failed_import_names_the_file_and_adds_no_row(tmp_path):
    lake = Lake(tmp_path)
    write_config(tmp_path, lake.config())
    rows = events.generate(10)
    table = lake.write("iot.events", rows)
    pq.write_table(rows, tmp_path / "good.parquet")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "good.parquet").read_bytes()[:100])
    for bad in ("cut.parquet", "absent.parquet"):
        result = run(tmp_path, "import", "iot.events", "good.parquet", bad)
        assert result.returncode != 0
        assert bad in result.stderr
    assert read_back(table).equals(rows)


def test_health_lists_each_table(tmp_path):
    lake = Lake(tmp_path)
    write_config(tmp_path, lake.config())
    lake.write("iot.tidy", events.generate(100))
    lake.write("iot.scattered", events.generate(100), files=10)
    output = succeed(tmp_path, "health")
    assert re.search(r"lake\.iot\.tidy\b.*\bhealthy", output)
    assert re.search(r"lake\.iot\.scattered\b.*\bwarning", output)


def test_the_demo_reports_before_and_after(tmp_path):
    output = succeed(tmp_path, "demo", "--exit", "--data-dir", "demo")
    before, after = map(int, re.search(r"data files +(\d+) +(\d+)", output).groups())
    assert (before, after <= 4) == (200, True)
    for figure in ("bytes scanned", "engine", "latency"):
        assert figure in output


def test_the_demo_serves_on_at_the_address_that_it_prints(tmp_path):
    with launch(tmp_path, "demo", "--data-dir", "demo") as demo:
        port, user, database = demo.wait_for_output(r"psql -h 127\.0\.0\.1 -p (\d+) -U (\w+) -d (\w+)\n", 600).groups()
        with psycopg.connect(host="127.0.0.1", port=port, user=user, dbname=database) as connection:
            assert connection.execute("SELECT status FROM icepilot.tables").fetchall() == [("healthy",)]
