"""Each engine gives PostgreSQL's answer to random queries, or refuses them."""

import pytest

from .generator import tables
from .generator.queries import generate
from .harness.deployment import CLUSTERS
from .harness.oracle import ask, difference

# The seeds of the quick run, and of the full one.
IN_PROCESS = range(250), range(4000)
ON_A_CLUSTER = range(15), range(600)
LEAST_ANSWERED = {"datafusion": 0.8, "duckdb": 0.8, "trino": 0.5, "spark": 0.5}


@pytest.fixture(scope="module", autouse=True)
def loaded(lake, oracle):
    tables.load(lake, oracle)


@pytest.mark.clusters(quick=True)
def test_no_answer_differs_from_postgres(pinned, engine, oracle, full):
    quick_seeds, all_seeds = ON_A_CLUSTER if engine in CLUSTERS else IN_PROCESS
    seeds, wrong, refused = all_seeds if full else quick_seeds, [], 0
    for seed in seeds:
        query = generate(seed)
        expected, got = (ask(side.connection, query.sql, query.zone) for side in (oracle, pinned))
        assert not (expected.sqlstate or "").startswith(("42", "0A")), f"seed {seed} is no valid query: {expected}"
        if got.is_refusal:
            refused += 1
        elif found := difference(expected, got, query.is_ordered):
            wrong.append(f"seed {seed}, in {query.zone}: {query.sql}\n  {found}")
    if wrong:
        pytest.fail("\n".join([f"{len(wrong)} wrong, shortest first:", *sorted(wrong, key=len)[:20]]), pytrace=False)
    assert 1 - refused / len(seeds) >= LEAST_ANSWERED[engine]
