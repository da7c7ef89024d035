"""Choosing an engine, and explaining the choice."""

import re
from contextlib import closing

import pytest

from .harness import events
from .harness.clients import ENGINES
from .harness.server import serve

JOIN = "SELECT country, sum(qty) FROM shop.orders o JOIN shop.customers c ON c.id = o.customer_id GROUP BY country"


@pytest.fixture(scope="module")
def server(lake, tmp_path_factory):
    """It routes by the engines' rates alone, whatever has run before."""
    with serve(tmp_path_factory.mktemp("routing"), lake.config() + "[groups.default]\nlearning = false\n") as server:
        yield server


def verdicts(client, sql):
    return dict(re.findall(r"engine (\w+): (.+)", client.explain(sql)))


@pytest.mark.parametrize("sql", ["SELECT n FROM demo.nums WHERE n = 1", JOIN])
def test_explain_gives_a_verdict_on_each_engine(client, sql):
    found = verdicts(client, sql)
    assert set(found) == set(ENGINES)
    [chosen] = [engine for engine, verdict in found.items() if verdict.startswith("chosen, ")]
    _, record = client.observe(sql)
    assert record["engine"] == chosen
    assert record["reason"]


def test_the_engine_follows_the_layout_and_the_shape(lake, client):
    rows = events.generate(600_000)
    lake.create("routing.scattered", rows.schema, {"write.target-file-size-bytes": "200000"}).append(rows)

    def chosen(sql):
        return next(name for name, verdict in verdicts(client, sql).items() if verdict.startswith("chosen"))

    assert chosen("SELECT * FROM routing.scattered WHERE id = 7") == "datafusion"
    assert chosen("SELECT * FROM routing.scattered WHERE device = 'device-0007'") == "duckdb"
    assert chosen("SELECT count(*) FROM routing.scattered JOIN routing.scattered b USING (id)") == "duckdb"


def test_explain_runs_nothing(client):
    assert "demo.nums" in client.explain("SELECT n / (n - n) FROM demo.nums")


def test_a_pin_holds_until_it_is_lifted(server, protocol, engine):
    with server.client(protocol) as client:
        routed = client.observe(JOIN)[1]["engine"]
        client.pin(engine)
        assert verdicts(client, JOIN)[engine].startswith("chosen")
        assert client.observe(JOIN)[1]["engine"] == engine
        client.pin("auto")
        assert client.observe(JOIN)[1]["engine"] == routed


def test_an_unknown_engine_cannot_be_pinned(client):
    assert "oracle" in client.refusal("SET icepilot.engine = 'oracle'", "22023", "0A000")


def test_without_duckdb_the_server_runs_and_says_so_once(lake, tmp_path):
    with serve(tmp_path, lake.config(), {"ICEPILOT_DUCKDB_LIBRARY": str(tmp_path / "absent.so")}) as server:
        with server.client() as client:
            for _ in range(2):
                assert client.observe(JOIN)[1]["engine"] == "datafusion"
        assert sum("scripts/install-duckdb" in line for line in server.process.output().splitlines()) == 1


def test_an_unread_result_does_not_block_its_group(lake, tmp_path):
    endless = "SELECT a.n FROM demo.nums a, demo.nums b, demo.nums c"
    with (
        serve(tmp_path, lake.config() + "[groups.default]\nmax_concurrent = 1\n") as server,
        server.client() as idle,
        server.client() as other,
        closing(idle.connection.cursor().stream(endless)) as rows,
    ):
        next(rows)
        other.rows("SET statement_timeout = '120s'")
        assert other.value("SELECT count(*) FROM demo.nums") == 500
