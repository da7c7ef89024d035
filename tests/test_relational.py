"""Grouping sets, subqueries, set-returning functions, recursion and frames, against a real PostgreSQL."""

# ruff: noqa: E501
import pytest

from .harness.clients import ENGINES
from .harness.deployment import CLUSTERS
from .harness.oracle import ask, difference
from .harness.server import Login, serve

# A query a line. `>` marks one whose rows are in order, and `~` one that DuckDB may refuse, and `!` DataFusion.
MAY_REFUSE = {"~": "duckdb", "!": "datafusion"}
QUERIES = {
    "grouping_sets": """
SELECT status, customer_id, count(*), sum(price), avg(qty) FROM orders GROUP BY ROLLUP (status, customer_id)
SELECT status, qty, grouping(status, qty), grouping(qty), count(qty) FROM orders GROUP BY CUBE (status, qty)
SELECT status, sum(qty) FROM orders GROUP BY GROUPING SETS ((status), (), (), status)
SELECT status, qty, customer_id, max(id) FROM orders GROUP BY status, ROLLUP ((qty, customer_id))
SELECT status, qty, count(*) FROM orders GROUP BY GROUPING SETS (ROLLUP (status), CUBE (qty, status))
SELECT status, count(*), sum(qty), grouping(status) FROM orders WHERE id < 0 GROUP BY ROLLUP (status)
SELECT status, count(*) FROM orders WHERE false GROUP BY GROUPING SETS (status, (), ())
SELECT qty % 2 AS odd, sum(qty), count(DISTINCT status) FROM orders GROUP BY ROLLUP (odd)
SELECT upper(status), discount, min(status) FROM orders GROUP BY ROLLUP (1, 2)
SELECT status, count(*) FROM orders GROUP BY ROLLUP (status) HAVING status IS NULL
SELECT * FROM (SELECT vip, count(*) FROM customers GROUP BY CUBE (vip)) t WHERE vip
SELECT status, qty FROM orders GROUP BY ROLLUP (status, qty) HAVING grouping(qty) = 1
> SELECT status, qty, rank() OVER (PARTITION BY grouping(status) + grouping(qty), CASE WHEN grouping(qty) = 0 THEN status END ORDER BY sum(price) DESC) FROM orders GROUP BY ROLLUP (status, qty) ORDER BY grouping(status, qty) DESC, 1, 2
SELECT customer_id, (SELECT name FROM customers c WHERE c.id = o.customer_id), count(*) FROM orders o GROUP BY ROLLUP (customer_id)
SELECT n, count(*) FROM (SELECT status, count(*) n FROM orders GROUP BY status) t GROUP BY ROLLUP (status, n)
SELECT status, grouping(status) FROM orders GROUP BY status
SELECT 1 FROM orders GROUP BY ()
SELECT grouping(qty) FROM orders GROUP BY ROLLUP (status)
SELECT qty FROM orders GROUP BY ROLLUP (status)
SELECT id FROM orders WHERE grouping(id) = 0
""",
    "subqueries": """
SELECT id, id IN (SELECT customer_id FROM orders), id NOT IN (SELECT customer_id FROM orders WHERE qty > 1) FROM customers
SELECT id, qty IN (SELECT id FROM edges), qty IN (SELECT id FROM edges WHERE false) FROM orders
SELECT id FROM orders WHERE NOT (customer_id IN (SELECT id FROM customers WHERE vip) OR qty = 5)
SELECT id FROM orders WHERE customer_id IN (SELECT id FROM customers WHERE vip) OR qty = 5
SELECT id FROM orders WHERE NOT NOT (qty NOT IN (SELECT id FROM edges))
SELECT id FROM customers WHERE 5 IN (SELECT qty FROM orders)
SELECT 1 IN (SELECT 2), 1 NOT IN (SELECT 1), EXISTS (SELECT 1 FROM orders), NOT EXISTS (SELECT 1 WHERE false)
SELECT id FROM customers c WHERE id NOT IN (SELECT qty FROM orders WHERE customer_id = c.id)
SELECT id, "order" NOT IN (SELECT c.id FROM customers c WHERE c.id = e.id) FROM edges e
~ SELECT id FROM edges e WHERE 7 NOT IN (SELECT NULL::int FROM customers c WHERE c.id = e.id)
SELECT id, EXISTS (SELECT 1 FROM orders WHERE qty > c.id) FROM customers c
SELECT id FROM edges e WHERE EXISTS (SELECT 1 FROM orders WHERE qty < e."order") IS NOT TRUE
SELECT id FROM customers c WHERE EXISTS (SELECT 1 FROM orders WHERE customer_id = c.id LIMIT 1 OFFSET 1)
SELECT id FROM customers c WHERE EXISTS (SELECT 1 FROM orders WHERE customer_id = c.id GROUP BY status HAVING count(*) > 1)
SELECT id FROM customers c WHERE EXISTS (SELECT 1 FROM orders o WHERE customer_id = c.id AND EXISTS (SELECT 1 FROM edges e WHERE e.id = c.id AND e.id < o.qty))
SELECT id FROM customers c WHERE EXISTS (SELECT 1 FROM orders o WHERE qty IN (SELECT e.id FROM edges e WHERE e.id > c.id))
SELECT id, (SELECT count(*) FROM orders WHERE customer_id = c.id OR qty = c.id) FROM customers c
SELECT id, (SELECT count(*) FROM customers c WHERE c.id IS NOT DISTINCT FROM o.qty OR o.qty IS NULL) FROM orders o
SELECT id, (SELECT coalesce(name, 'x') FROM customers c WHERE c.id = o.customer_id) FROM orders o
SELECT id, (SELECT qty FROM orders WHERE customer_id = c.id ORDER BY id DESC LIMIT 1) FROM customers c
SELECT id, (SELECT qty FROM orders WHERE customer_id = c.id) FROM customers c
SELECT id, (SELECT qty FROM orders WHERE customer_id = c.id) FROM customers c WHERE id > 3
SELECT id, (SELECT count(*) + c.id FROM orders WHERE customer_id = c.id HAVING count(*) < 2) FROM customers c
SELECT id, (SELECT c.id * 2), (SELECT sum(qty * c.id) FROM orders) FROM customers c
SELECT id, (SELECT count(*) FROM customers c WHERE c.score < e.f) FROM edges e
SELECT id, (SELECT sum(n) FROM (SELECT qty n FROM orders WHERE customer_id = c.id UNION SELECT 5) t) FROM customers c
SELECT id, (SELECT count(*) FROM (SELECT id FROM edges EXCEPT SELECT qty FROM orders WHERE customer_id = c.id) t) FROM customers c
SELECT id, (SELECT count(o.id) FROM edges e LEFT JOIN (SELECT * FROM orders WHERE customer_id = c.id) o ON o.qty = e.id) FROM customers c
SELECT sum((SELECT count(*) FROM orders WHERE customer_id = c.id)), count(*) FILTER (WHERE id IN (SELECT qty FROM orders)) FROM customers c
SELECT id IN (SELECT customer_id FROM orders) AS buys, count(*) FROM customers GROUP BY 1
SELECT status FROM orders GROUP BY status HAVING count(*) IN (SELECT id FROM edges WHERE id > 1) OR status IS NULL
> SELECT id FROM customers c ORDER BY (SELECT price FROM orders WHERE customer_id = c.id ORDER BY id LIMIT 1), id
SELECT c.id, o.id FROM customers c JOIN orders o ON o.id = (SELECT max(id) FROM orders WHERE customer_id = c.id)
~ SELECT c.id, o.id FROM customers c LEFT JOIN orders o ON o.id = (SELECT max(id) FROM orders WHERE customer_id = c.id)
SELECT id, (SELECT count(*) FROM orders WHERE qty > c.id) FROM (SELECT id FROM customers ORDER BY id LIMIT 3) c
SELECT id, qty > ANY (SELECT id FROM edges), qty > ALL (SELECT id FROM edges), qty <> ANY (SELECT 5), qty = ALL (SELECT 5) FROM orders
SELECT id, id <= ALL (SELECT qty FROM orders), id < ANY (SELECT qty FROM orders), id >= ALL (SELECT qty FROM orders WHERE false) FROM customers
SELECT id FROM orders o WHERE price >= ALL (SELECT price FROM orders WHERE customer_id = o.customer_id)
SELECT id, score < ALL (SELECT f FROM edges WHERE f > 2), name > SOME (SELECT status FROM orders) FROM customers
SELECT status FROM orders GROUP BY status HAVING count(*) >= ALL (SELECT count(*) FROM orders GROUP BY status)
SELECT id FROM orders WHERE (customer_id, price) IN (SELECT customer_id, max(price) FROM orders GROUP BY 1)
SELECT id, (id, "order") IN (SELECT customer_id, qty FROM orders WHERE id < 106), (id, "order") NOT IN (SELECT customer_id, qty FROM orders) FROM edges
SELECT id FROM edges WHERE (id, "order") NOT IN (SELECT customer_id, qty FROM orders WHERE qty IS NOT NULL)
SELECT id FROM edges WHERE (id, small) IN (SELECT id FROM orders)
SELECT id, ARRAY(SELECT qty FROM orders WHERE customer_id = c.id ORDER BY id DESC) FROM customers c
SELECT ARRAY(SELECT id * 2 FROM orders ORDER BY price, id LIMIT 3), ARRAY(SELECT id FROM orders WHERE false)
""",
    "lateral": """
SELECT x.id, r.* FROM (SELECT id, (id - 4) * 0::float8 AS f FROM customers) x, LATERAL (SELECT y.id FROM customers y WHERE x.f < y.score ORDER BY y.id DESC LIMIT 2) r
SELECT c.id, o.id FROM customers c, LATERAL (SELECT id FROM orders WHERE customer_id = c.id ORDER BY id LIMIT 1) o
SELECT c.id, o.* FROM customers c LEFT JOIN LATERAL (SELECT id, 1 AS one FROM orders WHERE customer_id = c.id ORDER BY id DESC LIMIT 1) o ON true
SELECT c.id, t.* FROM customers c CROSS JOIN LATERAL (SELECT count(*), sum(qty) FROM orders WHERE customer_id = c.id) t
SELECT o.id, n FROM orders o, LATERAL (SELECT count(*) n FROM orders WHERE qty = o.qty) t WHERE n = o.customer_id
SELECT id, a, b FROM orders, LATERAL (SELECT qty * 2 AS a) x, LATERAL (SELECT a + 1 AS b) y
SELECT c.id, o.id FROM customers c JOIN LATERAL (SELECT * FROM orders WHERE customer_id = c.id) o ON o.qty > c.id
SELECT id, v FROM edges, LATERAL (VALUES (id), ("order")) t(v)
SELECT c.id, t.* FROM customers c, LATERAL (SELECT id, rank() OVER (ORDER BY price) FROM orders WHERE qty > c.id) t
SELECT c.id, t.* FROM customers c, LATERAL (SELECT status, count(*) FROM orders WHERE customer_id = c.id GROUP BY ROLLUP (status)) t
SELECT c.id, t.* FROM customers c, LATERAL (SELECT e.id, o.id FROM (SELECT id FROM edges WHERE id > c.id) e FULL JOIN orders o ON o.qty = e.id) t
SELECT c.id, e.id, n FROM customers c, edges e JOIN LATERAL (SELECT count(*) n FROM orders WHERE qty BETWEEN c.id AND e.id) t ON n > 1
SELECT c.id, t.id FROM customers c, LATERAL (SELECT id FROM orders WHERE qty IN (SELECT e.id FROM edges e WHERE e.id > c.id)) t
SELECT 1 FROM customers c RIGHT JOIN LATERAL (SELECT c.id) t ON true
SELECT 1 FROM customers c, (SELECT c.id) t
""",
    "set_returning": """
SELECT tag, count(*) FROM orders, unnest(tags) AS tag GROUP BY tag
SELECT id, t.* FROM orders CROSS JOIN LATERAL unnest(tags) WITH ORDINALITY t
SELECT id, tag, n FROM orders LEFT JOIN unnest(tags) WITH ORDINALITY AS t(tag, n) ON n < 3
SELECT * FROM unnest(ARRAY[1, 2, NULL], ARRAY['a']) WITH ORDINALITY
SELECT id, unnest(tags), generate_series(1, 2) FROM orders
SELECT unnest(tags) AS tag, count(*) FROM orders GROUP BY 1
SELECT DISTINCT upper(unnest(tags)) FROM orders
> SELECT status, unnest(array_agg(id)) FROM orders GROUP BY status ORDER BY 1, 2 DESC LIMIT 7
SELECT count(*) FROM (SELECT 1 FROM (SELECT status, array_agg(id) ids FROM orders GROUP BY 1) t, unnest(ids) i GROUP BY status, i) g
SELECT id FROM orders WHERE EXISTS (SELECT 1 FROM unnest(tags) t WHERE t LIKE 'r%')
SELECT id, (SELECT count(DISTINCT t) FROM unnest(tags) t) FROM orders
SELECT id FROM orders WHERE 'gift' IN (SELECT unnest(tags))
SELECT * FROM generate_series(1, 5)
SELECT * FROM generate_series(10, 1, -4) WITH ORDINALITY AS g(n)
SELECT sum(g), count(*) FROM generate_series(1::bigint, 100000) g
SELECT * FROM generate_series(2147483646, 2147483647), generate_series(1, 1) AS one
SELECT * FROM generate_series(1, NULL::int)
SELECT id, n FROM orders, generate_series(1, qty) n
~ SELECT * FROM generate_series(0.5, 2, 0.25)
~ SELECT * FROM generate_series(timestamp '2024-01-31', '2024-05-01', '1 month')
~ SELECT d::date, count(id) FROM generate_series(date '2024-03-09', date '2024-03-11', interval '1 day') d LEFT JOIN orders ON placed_at::date = d::date GROUP BY 1
~ SELECT * FROM generate_series(1, 3, 0)
SELECT id FROM orders WHERE unnest(tags) = 'x'
SELECT count(unnest(tags)) FROM orders
SELECT CASE WHEN id > 1 THEN unnest(tags) END FROM orders
SELECT * FROM unnest(1)
""",
    "recursion": """
WITH RECURSIVE n(i) AS (SELECT min(id) FROM customers UNION ALL SELECT i + 1 FROM n WHERE i < 4) SELECT i FROM n
WITH RECURSIVE f(n, a, b) AS (VALUES (1, 0, 1) UNION ALL SELECT n + 1, b, a + b FROM f WHERE n < 20) SELECT b FROM f
WITH RECURSIVE n(i) AS (SELECT 0 UNION SELECT (i + 1) % 5 FROM n) SELECT count(*) FROM n
WITH RECURSIVE n(i) AS (SELECT qty FROM orders UNION SELECT i / 2 FROM n) SELECT * FROM n WHERE i IS DISTINCT FROM 7
WITH RECURSIVE walk AS (SELECT 5 AS id, 'start' AS path UNION ALL SELECT e."order", path || '/' || e.id FROM walk JOIN edges e USING (id) WHERE length(path) < 14) SELECT * FROM walk
WITH RECURSIVE r(id) AS (SELECT 1 UNION SELECT qty FROM orders, r WHERE customer_id = r.id) SELECT * FROM r a JOIN r b ON a.id < b.id
WITH RECURSIVE r(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM r WHERE i < (SELECT max(id) FROM edges) AND i IN (SELECT id FROM customers)) SELECT * FROM r
WITH RECURSIVE r(n, v) AS (SELECT 1, 100.0 UNION ALL SELECT n + 1, v * 1.05 FROM r WHERE n < 6) SELECT * FROM r
WITH RECURSIVE a(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM a WHERE i < 3), b(j) AS (SELECT 1 UNION SELECT j + i FROM a, b WHERE j < 4) SELECT * FROM b
WITH RECURSIVE a AS (SELECT * FROM b), b AS (SELECT 1 UNION SELECT 2.5) SELECT * FROM a
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000) SELECT sum(i) FROM n
~ WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n LIMIT 5
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1::bigint FROM n WHERE i < 3) SELECT i FROM n
WITH RECURSIVE n(i) AS (SELECT i FROM n UNION ALL SELECT 1) SELECT i FROM n
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT a.i FROM n a, n b) SELECT i FROM n
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT max(i) FROM n) SELECT i FROM n
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM edges LEFT JOIN n ON i = id) SELECT i FROM n
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT (SELECT i FROM n)) SELECT i FROM n
""",
    "set_operations": """
(SELECT status FROM orders EXCEPT ALL SELECT country FROM customers) UNION ALL (SELECT status FROM orders INTERSECT ALL SELECT status FROM orders)
(SELECT status FROM orders EXCEPT ALL SELECT country FROM customers) UNION ALL (SELECT status FROM orders EXCEPT ALL SELECT country FROM customers WHERE id > 2)
SELECT status, count(*) FROM (SELECT DISTINCT status FROM orders UNION ALL SELECT DISTINCT status FROM orders WHERE qty > 1) u GROUP BY 1
""",
    "aggregates": """
~ SELECT sum(gap), avg(gap), sum(gap) FILTER (WHERE false), sum(qty * interval '1 year -5 mon 3 days -7.000001 s') FROM (SELECT qty, placed_at - timestamp '2024-01-01' AS gap FROM orders) o
SELECT percentile_cont(0.9) WITHIN GROUP (ORDER BY price), percentile_disc(0.5) WITHIN GROUP (ORDER BY price), count(*) FROM orders
SELECT status, percentile_cont(0.25) WITHIN GROUP (ORDER BY qty DESC), percentile_disc(0) WITHIN GROUP (ORDER BY placed_at), percentile_disc(1) WITHIN GROUP (ORDER BY discount) FROM orders GROUP BY ROLLUP (status)
SELECT percentile_cont(ARRAY[0, 0.5, 1]) WITHIN GROUP (ORDER BY qty) FILTER (WHERE status = 'paid') FROM orders
SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY qty), percentile_disc(ARRAY[0.5]) WITHIN GROUP (ORDER BY qty), mode() WITHIN GROUP (ORDER BY qty) FROM orders WHERE id < 0
SELECT id > 0, percentile_disc(1) WITHIN GROUP (ORDER BY f), percentile_disc(0.1) WITHIN GROUP (ORDER BY f) FROM edges GROUP BY 1
SELECT mode() WITHIN GROUP (ORDER BY status), mode() WITHIN GROUP (ORDER BY customer_id), mode() WITHIN GROUP (ORDER BY customer_id DESC) FROM orders
SELECT country, mode() WITHIN GROUP (ORDER BY vip) FROM customers GROUP BY 1
SELECT p, q, percentile_cont(0.25) WITHIN GROUP (ORDER BY score + score) FILTER (WHERE vip) FROM (SELECT score AS p, score AS q, * FROM customers) x GROUP BY ROLLUP (p, q)
SELECT id, (SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY price) FROM orders WHERE customer_id = c.id) FROM customers c
SELECT percentile_cont(1.5) WITHIN GROUP (ORDER BY qty) FROM orders
SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY status) FROM orders
SELECT count(DISTINCT (customer_id, status)), count(DISTINCT (discount, qty)), count((qty, status)) FROM orders
SELECT status, count(DISTINCT (customer_id, qty)) FROM orders GROUP BY 1
SELECT status, corr(price, qty), covar_pop(price, qty), covar_samp(price, qty), regr_count(price, discount) FROM orders GROUP BY ROLLUP (status)
SELECT status, regr_slope(price, qty), regr_intercept(price, qty), regr_r2(price, qty), regr_avgx(price, qty), regr_avgy(price, discount), regr_sxx(price, qty), regr_syy(price, qty), regr_sxy(price, qty) FROM orders GROUP BY ROLLUP (status)
SELECT corr(qty, 1), regr_slope(1, qty), regr_r2(1, qty), regr_slope(qty, 1), corr(qty, id) FILTER (WHERE id < 0) FROM orders
SELECT status, bit_and(qty), bit_or(qty), bit_xor(id), bit_or(DISTINCT id) FROM orders GROUP BY 1
SELECT bit_and(qty), bit_or(id) FILTER (WHERE id < 0) FROM orders
~ SELECT status, sum(placed_at - timestamp '2024-01-01'), avg(placed_at - timestamp '2024-01-01'), avg(interval '7 months' * qty) FROM orders GROUP BY ROLLUP (1)
SELECT qty, (id + price) / qty FROM orders WHERE qty <> 0
SELECT status, min(placed_at - timestamp '2024-01-01'), max(placed_at - timestamp '2024-01-01') FROM orders GROUP BY 1
""",
    "frames": """
SELECT id, lag(qty, -1) OVER (ORDER BY id), lead(qty, -2, 0) OVER (ORDER BY id) FROM orders
SELECT id, count(*) OVER (ORDER BY placed_at RANGE interval '600000 hours' PRECEDING) FROM orders
SELECT id, count(*) OVER (ORDER BY placed_at RANGE BETWEEN interval '30 days' PRECEDING AND CURRENT ROW) FROM orders
SELECT id, count(*) OVER (ORDER BY placed_at DESC RANGE BETWEEN '1 month' PRECEDING AND '1 year' FOLLOWING) FROM orders
SELECT id, count(*) OVER (ORDER BY born RANGE '10 years' PRECEDING), max(id) OVER (ORDER BY signed_up RANGE BETWEEN CURRENT ROW AND '100 days' FOLLOWING) FROM customers
SELECT id, sum(qty) OVER (ORDER BY qty RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING), sum(id) OVER (ORDER BY qty RANGE BETWEEN 2 FOLLOWING AND UNBOUNDED FOLLOWING), sum(id) OVER (ORDER BY qty DESC RANGE BETWEEN UNBOUNDED PRECEDING AND 2 PRECEDING) FROM orders
SELECT id, first_value(qty) OVER w, last_value(qty) OVER w FROM orders WINDOW w AS (ORDER BY qty RANGE BETWEEN 1 FOLLOWING AND 3 FOLLOWING)
! SELECT id, min(id) OVER (ORDER BY qty DESC NULLS LAST RANGE BETWEEN 1 FOLLOWING AND 3 FOLLOWING) FROM orders
SELECT id, avg(qty) OVER (PARTITION BY status ORDER BY price RANGE BETWEEN 14.995 PRECEDING AND UNBOUNDED FOLLOWING) FROM orders
SELECT id, count(*) OVER (ORDER BY big RANGE BETWEEN 5 PRECEDING AND 5 FOLLOWING), count(*) OVER (ORDER BY small RANGE BETWEEN 5 PRECEDING AND 5 FOLLOWING) FROM edges
SELECT id, count(*) OVER (ORDER BY f RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING) FROM edges
! SELECT id, count(*) OVER (ORDER BY discount RANGE BETWEEN 0.25 PRECEDING AND 0.125 PRECEDING) FROM orders
SELECT id, sum(id) OVER (ORDER BY status GROUPS BETWEEN 1 PRECEDING AND 1 FOLLOWING), count(*) OVER (ORDER BY qty DESC, status GROUPS BETWEEN 1 FOLLOWING AND 2 FOLLOWING) FROM orders
SELECT id, nth_value(qty, 2) OVER (ORDER BY id), nth_value(status, 3) OVER (ORDER BY id DESC ROWS BETWEEN 1 PRECEDING AND 1 + 1 FOLLOWING) FROM orders
SELECT id, bool_or(vip) OVER (ORDER BY id), bool_and(vip) OVER (ORDER BY id DESC), bool_and(vip) OVER (ORDER BY id ROWS 1 PRECEDING), bit_or(id) OVER (ORDER BY id ROWS 1 PRECEDING) FROM customers
SELECT id, dense_rank() OVER (ORDER BY (placed_at - placed_at <> interval '1 day') >= (qty > 2)) FROM orders
SELECT count(*) OVER (ORDER BY id RANGE -1 PRECEDING) FROM orders
SELECT count(*) OVER (ORDER BY id ROWS NULL PRECEDING) FROM orders
SELECT count(*) OVER (ORDER BY id, qty RANGE 1 PRECEDING) FROM orders
SELECT count(*) OVER (ORDER BY status RANGE 1 PRECEDING) FROM orders
SELECT count(*) OVER (GROUPS 1 PRECEDING) FROM orders
SELECT nth_value(id, 0) OVER () FROM orders
> SELECT qty FROM orders ORDER BY qty DESC NULLS LAST FETCH FIRST 2 ROWS WITH TIES
> SELECT customer_id FROM orders ORDER BY 1 OFFSET 1 FETCH FIRST 2 ROWS WITH TIES
SELECT id FROM orders ORDER BY status FETCH FIRST 0 ROWS WITH TIES
SELECT id FROM orders FETCH FIRST 1 ROW WITH TIES
""",
}


@pytest.mark.parametrize(
    "engine", ["auto", *ENGINES, *(pytest.param(name, marks=pytest.mark.full) for name in CLUSTERS)]
)
@pytest.mark.parametrize("kind", QUERIES)
def test_the_answer_is_that_of_postgres(pinned, oracle, kind, engine, full):
    faults, stride = [], 5 if engine == "auto" and not full else 1
    with oracle.connection.transaction(force_rollback=True):
        oracle.connection.execute("SET LOCAL search_path = shop")
        pinned.connection.execute("SET search_path = shop")
        for line in QUERIES[kind].strip().splitlines()[::stride]:
            sql = line.lstrip(">~! ")
            with oracle.connection.transaction(force_rollback=True):
                expected = ask(oracle.connection, sql)
            got = ask(pinned.connection, sql)
            is_excused = engine in (MAY_REFUSE.get(line[0]), *CLUSTERS) and got.is_refusal
            if not is_excused and (found := difference(expected, got, ordered=line.startswith(">"))):
                faults.append(f"{sql}\n  {found}")
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)


def test_a_series_of_days_follows_the_time_zone(client, oracle):
    sql = "SELECT * FROM generate_series(timestamptz '2024-03-09 12:00', '2024-03-12', '1 day 1 hour')"
    assert len(oracle.check(client, sql, ordered=True, zone="America/New_York").rows) == 3


@pytest.mark.parametrize(
    ("sql", "sqlstate", "cause"),
    [
        ("SELECT count(*) FROM generate_series(1, 2000000000)", "54000", "at most"),
        (f"SELECT 1 FROM shop.orders GROUP BY CUBE ({', '.join(['id'] * 13)})", "54001", "grouping sets"),
        ("SELECT 1 FROM shop.orders GROUP BY ROLLUP (1)", "0A000", "constant"),
        ("SELECT unnest(ARRAY[ARRAY[1]])", "0A000", "array of arrays"),
        ("SELECT * FROM read_csv('orders.csv')", "0A000", "read_csv"),
        ("SELECT 1 FROM (SELECT row_number() OVER () n FROM shop.orders) o, LATERAL (SELECT count(*) FROM shop.edges WHERE id > n) t", "0A000", "computed again"),
    ],
)  # fmt: skip
def test_what_has_no_exact_or_bounded_answer_is_refused(client, sql, sqlstate, cause):
    assert cause in client.refusal(sql, sqlstate)


@pytest.mark.parametrize(
    "level",
    ["SELECT true IN ({}) FROM shop.edges", "SELECT true < ALL ({})", "SELECT mode() WITHIN GROUP (ORDER BY ({}))"],
)
def test_nesting_that_doubles_the_plan_meets_a_limit(client, level):
    sql = "SELECT true"
    for _ in range(16):
        sql = level.format(sql)
    client.pin("datafusion")
    assert "to over" in client.refusal(sql, "54001", "0A000")


def test_a_sample_takes_about_its_share_of_the_rows(client):
    sample = "SELECT count(*) FROM demo.nums a TABLESAMPLE {}, demo.nums b WHERE a.n = b.n"
    assert [client.value(sample.format(method)) for method in ("SYSTEM (0)", "BERNOULLI (100)")] == [0, 500]
    assert 150 < client.value(sample.format("SYSTEM (50)")) < 350
    client.refusal(sample.format("SYSTEM (50) REPEATABLE (1)"), "0A000")


def test_each_volatile_item_has_its_own_value_and_orders_by_it(client):
    rows = client.rows("SELECT random() a, random() b, random() c FROM demo.nums ORDER BY b")
    assert rows == sorted(rows, key=lambda row: row[1])
    assert all(len(set(row)) == 3 for row in rows)


def test_an_endless_recursion_is_cancelled(pinned):
    pinned.connection.execute("SET statement_timeout = 200")
    pinned.refusal("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n", "57014")


def test_grouping_sets_read_their_pruned_input_once(pinned):
    _, record = pinned.observe("SELECT status, count(*) FROM shop.orders WHERE id < 103 GROUP BY CUBE (status, qty)")
    assert record["files_scanned"] == 1


MASKED = """
[groups.masked.guards.mask]
"lake.shop.customers.email" = "null"

[users.ana]
password = "secret"
group = "masked"
"""
READS_OF_EMAIL = [
    "SELECT email FROM shop.customers GROUP BY ROLLUP (email)",
    "SELECT t.e FROM shop.customers, LATERAL (SELECT email AS e FROM shop.orders LIMIT 1) t",
    "SELECT (SELECT email FROM shop.customers WHERE id > e.id ORDER BY id LIMIT 1) FROM shop.edges e",
    "SELECT unnest(ARRAY[email]) FROM shop.customers",
    "SELECT mode() WITHIN GROUP (ORDER BY email) FROM shop.customers",
    "WITH RECURSIVE r(e) AS (SELECT email FROM shop.customers UNION SELECT email FROM r, shop.customers) SELECT e FROM r",
]


def test_masks_hold_through_every_construct(lake, tmp_path, engine):
    with (
        serve(tmp_path, lake.config() + MASKED) as server,
        server.client(login=Login("ana", "secret"), engine=engine) as ana,
    ):
        for sql in READS_OF_EMAIL:
            assert set(ana.rows(sql)) == {(None,)}, sql
