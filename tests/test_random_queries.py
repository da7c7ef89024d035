"""Each engine gives PostgreSQL's answer to random queries, or refuses them."""

import pytest

from .generator import tables
from .generator.queries import generate
from .harness.oracle import ask, difference

QUICK, FULL = range(250), range(4000)
LEAST_ANSWERED = 0.8


@pytest.fixture(scope="module", autouse=True)
def loaded(lake, oracle):
    tables.load(lake, oracle)


def test_no_answer_differs_from_postgres(pinned, oracle, full):
    seeds, wrong, refused = FULL if full else QUICK, [], 0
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
    assert 1 - refused / len(seeds) >= LEAST_ANSWERED
