"""All 22 TPC-H queries, against DuckDB's own package reading the generator's files."""

import pytest

from .harness import tpch
from .harness.clients import ENGINES
from .harness.deployment import CLUSTERS

# An aggregate, joins, and subqueries of each kind.
SAMPLE = (1, 2, 13, 17, 21)


@pytest.fixture(scope="module")
def scale(full):
    return 1 if full else 0.01


@pytest.fixture(scope="module")
def reference(lake, scale, tmp_path_factory):
    files = tpch.generate(tmp_path_factory.mktemp("tpch"), scale)
    tpch.load(lake, files)
    with tpch.reference(files) as connection:
        yield connection


@pytest.mark.parametrize("number", tpch.NUMBERS)
def test_engines_give_the_right_answer_under_one_description(cluster_server, reference, scale, number, full, subtests):
    sql = tpch.queries(scale)[number]
    expected = reference.execute(sql).fetchall()
    assert any(None not in row for row in expected), "an empty answer would prove little"

    descriptions = set()
    for engine in ENGINES + CLUSTERS if full or number in SAMPLE else ENGINES:
        with subtests.test(engine), cluster_server.client(engine=engine) as client:
            cursor = client.connection.execute(sql)
            tpch.check_answer(cursor.fetchall(), expected)
            descriptions.add(tuple((column.name, column.type_code) for column in cursor.description))
    assert len(descriptions) == 1
