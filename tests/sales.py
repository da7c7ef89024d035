"""A small lake of its own, for the tests that browse a whole catalog."""

from contextlib import contextmanager

from .harness.lake import Lake
from .harness.server import serve

STATEMENTS = [
    "CREATE SCHEMA sales",
    'CREATE SCHEMA "Odd Names"',
    "CREATE TABLE sales.orders (id bigint NOT NULL, total numeric(12,2), placed timestamptz, tags text[], note text)",
    'CREATE TABLE "Odd Names"."My ""Table""" ("Select" integer)',
    "INSERT INTO sales.orders VALUES (1, 10.50, '2024-01-01 00:00:10+00', '{a,b}', 'first'),"
    " (2, 4.25, '2024-01-01 00:00:50+00', '{}', NULL), (3, 100, '2024-01-01 00:01:10+00', NULL, 'third')",
    "CREATE VIEW sales.large AS SELECT id, total FROM sales.orders WHERE total > 10",
]


@contextmanager
def serve_sales(folder):
    lake = Lake(folder)
    with serve(folder, lake.config()) as server:
        with server.client() as client:
            for statement in STATEMENTS:
                client.rows(statement)
        with lake.catalog.load_table("sales.orders").transaction() as change:
            change.set_properties(comment="One row an order")
            change.update_schema().update_column("total", doc="With tax").commit()
        yield server
