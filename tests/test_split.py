"""An engine runs all of a query that it can, and DataFusion finishes from its rows.

DuckDB has no rendering of `quote_literal`, which stands here for any odd function.
"""

import psycopg
import pyarrow as pa
import pytest

from .harness.clients import tagged
from .harness.server import Login, serve
from .harness.wait import wait_for

CONFIG = """
[groups.ducks]
engines = ["duckdb"]

[groups.small]
engines = ["duckdb"]
memory = "16MiB"

[groups.masked]
engines = ["duckdb"]
guards.mask = { "lake.shop.customers.email" = "hash" }

[users]
root = { password = "root-secret", admin = true }
dora = { password = "dora-secret", group = "ducks" }
sam = { password = "sam-secret", group = "small" }
mia = { password = "mia-secret", group = "masked" }
"""
ROOT, DORA, MIA, SAM = (Login(name, f"{name}-secret") for name in ("root", "dora", "mia", "sam"))
TOTALS = "SELECT quote_literal(status), sum(price) FROM shop.orders GROUP BY status"


@pytest.fixture(scope="module")
def server(lake, tmp_path_factory):
    lake.write("split.many", pa.table({"n": range(1_000_000)}), files=40)
    # No test reads this one, so routing never takes it for cached.
    lake.write("split.cold", pa.table({"n": range(1_000_000)}), files=40)
    with serve(tmp_path_factory.mktemp("split"), lake.config() + CONFIG) as server:
        yield server


@pytest.fixture
def ducks(server):
    with server.client(login=DORA) as client:
        yield client


def parts(client, sql):
    """The SQL that DuckDB is given."""
    return client.explain(f"VERBOSE {sql}").split("part:")[1:]


@pytest.mark.parametrize(
    ("sql", "count"),
    [
        (TOTALS, 1),
        ("SELECT count(*) FROM shop.orders WHERE qty > 2 AND quote_literal(status) = '''paid'''", 1),
        ("SELECT count(quote_literal(tags[1])), max(placed_at) FROM shop.orders", 1),
        ("SELECT quote_literal(status), row_number() OVER (ORDER BY id), tags FROM shop.orders", 1),
        ("SELECT quote_literal(name) FROM (SELECT name FROM shop.customers ORDER BY id DESC LIMIT 3) t", 1),
        ("SELECT quote_literal(name) FROM shop.customers UNION ALL SELECT status FROM shop.orders", 2),
        ("SELECT o.id FROM shop.orders o, shop.customers c WHERE c.id = customer_id AND quote_literal(name) > ''", 1),
        ("SELECT o.id FROM shop.orders o, shop.edges e WHERE quote_literal(qty::text) = quote_literal(e.id::text)", 2),
        ("SELECT id FROM shop.customers c WHERE EXISTS "
         "(SELECT FROM shop.orders WHERE customer_id = c.id AND quote_literal(status) > '''p')", 2),
        ("SELECT quote_literal(s) FROM (SELECT (SELECT status FROM shop.orders WHERE customer_id = c.id "
         "ORDER BY id LIMIT 1) AS s FROM shop.customers c) t", 1),
    ],
)  # fmt: skip
def test_a_split_query_has_postgres_answer(ducks, oracle, sql, count):
    oracle.check(ducks, sql)
    assert f"split: it runs {count} part" in ducks.explain(sql)


def test_the_largest_part_is_pushed_down(ducks):
    [part] = parts(ducks, TOTALS)
    assert "GROUP BY" in part
    _, record = ducks.observe(TOTALS)
    assert (record["engine"], "split" in record["reason"], record["bytes_scanned"] > 0) == ("duckdb", True, True)


def test_conditions_beside_an_odd_one_go_down_too(ducks):
    [part] = parts(ducks, "SELECT id FROM shop.orders WHERE qty > 4321 - 4320 AND quote_literal(status) > ''")
    assert "WHERE" in part


def test_order_survives_the_handover(ducks):
    sql = "SELECT quote_literal(n::text) FROM (SELECT n FROM split.many ORDER BY n DESC LIMIT 20000) t"
    assert ducks.rows(sql) == [(f"'{n}'",) for n in range(999_999, 979_999, -1)]


def test_an_error_in_a_part_keeps_its_code(ducks):
    ducks.refusal("SELECT quote_literal(status), sum(10 / qty) FROM shop.orders GROUP BY status", "22012")


def test_masks_hold_in_a_split_query(server):
    sql = "SELECT quote_literal(email) FROM shop.customers WHERE id = 1"
    with server.client(login=MIA) as client:
        assert client.value(sql) == f"""'{client.value("SELECT email FROM shop.customers WHERE id = 1")}'"""
        assert "@" not in client.value(sql)
        assert client.rows("SELECT id FROM shop.customers WHERE quote_literal(email) LIKE '%@%'") == []
        assert "split: it runs 1 part" in client.explain(sql)


def test_the_top_stays_within_the_groups_memory(server, ducks):
    sql = "SELECT length(string_agg(repeat(quote_literal(n::text), 4), '')) FROM split.many"
    assert ducks.value(sql) > 30_000_000
    with server.client(login=SAM) as sam:
        assert "memory" in sam.refusal(sql, "53200")
        assert sam.value("SELECT count(quote_literal(n::text)) FROM split.many") == 1_000_000


def test_a_pinned_engine_gets_no_help(ducks):
    ducks.pin("duckdb")
    ducks.refusal(TOTALS, "0A000")


def test_a_split_wins_only_if_it_hands_over_few_rows(server):
    with server.client(login=ROOT) as client:
        few = client.explain("SELECT quote_literal(sum(a.n)::text) FROM split.cold a JOIN split.cold b USING (n)")
        many = client.explain("SELECT quote_literal(a.n::text) FROM split.cold a JOIN split.cold b USING (n)")
    assert "engine duckdb: chosen" in few
    assert "engine datafusion: chosen" in many


def test_a_cancel_stops_the_parts(server, ducks):
    sql, tag = tagged("SELECT quote_literal(sum((a.n + b.n) % 7)::text) FROM split.many a CROSS JOIN split.many b")
    wire = ducks.connection.pgconn
    wire.send_query(sql.encode())
    wait_for("the work", lambda: server.metric("icepilot_queries_running") == 1 and not server.process.is_idle())
    ducks.connection.cancel_safe()
    assert wire.get_result().error_field(psycopg.pq.DiagnosticField.SQLSTATE) == b"57014"
    assert wire.get_result() is None
    wait_for("the server's CPU time to stop growing", server.process.is_idle, seconds=30)
    assert ducks.recorded(tag)["status"] == "cancelled"
