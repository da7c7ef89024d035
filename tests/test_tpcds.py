"""The 99 TPC-DS queries, routed, against DuckDB's own package."""

import pytest

from .harness import tpcds, tpch

# Between them: a correlated subquery, ROLLUP, a window over groups, INTERSECT, a FULL JOIN and EXCEPT.
SAMPLE = (1, 22, 38, 47, 87, 97)


@pytest.fixture(scope="module")
def reference(lake, full):
    with tpcds.reference(0.1 if full else 0.01) as connection:
        tpcds.load(lake, connection)
        yield connection


@pytest.mark.parametrize(
    "number", [number if number in SAMPLE else pytest.param(number, marks=pytest.mark.full) for number in tpcds.NUMBERS]
)
def test_routed_answer_agrees_with_the_reference(client, reference, number):
    sql = tpcds.query(reference, number)
    client.rows("SET search_path = tpcds")
    tpch.check_answer(client.rows(sql), reference.execute(sql).fetchall())
