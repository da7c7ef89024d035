"""Routing on lookups, dashboards and joins, over healthy and degraded tables, beside each query's fastest engine."""

import argparse
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tests.harness import tpch
from tests.harness.clients import ENGINES, Client, Row, tagged
from tests.harness.lake import Lake
from tests.harness.server import serve

from . import datasets
from .measure import race, rounded
from .report import print_table, progress
from .targets import Ratio, report

# A group that doesn't learn routes each query as if it had never seen it.
FORGETFUL = '[groups.forgetful]\nlearning = false\n[[selectors]]\ntag = "forgetful"\ngroup = "forgetful"\n'
LEARNING_RUNS = 30
DELETED = "l_partkey % 1000 = 7"
OWN_QUERIES = {
    "Lookup": "SELECT * FROM tpch.lineitem WHERE l_orderkey = 3000001 ORDER BY l_linenumber",
    "One week": "SELECT l_shipmode, count(*), sum(l_extendedprice) FROM tpch.lineitem"
    " WHERE l_shipdate BETWEEN DATE '1995-03-01' AND DATE '1995-03-07' GROUP BY 1 ORDER BY 1",
    "Top suppliers": "SELECT l_suppkey, sum(l_quantity) FROM tpch.lineitem GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10",
}
JOINS = {"healthy": (5, 7, 18), "fragmented": (3, 17), "with_deletes": (12,)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none of its own."""


def run(folder: Path, options: argparse.Namespace) -> None:
    lake, tables = Lake(folder), datasets.healthy(1)
    files = {name: datasets.paths(datasets.clone(table, lake, f"tpch.{name}")) for name, table in tables.items()}
    for state in JOINS:
        source = datasets.streamed(1) if state == "fragmented" else tables["lineitem"]
        datasets.clone(source, lake, f"{state}.lineitem")
    with ExitStack() as stack:
        server = stack.enter_context(serve(folder, datasets.config(lake) + FORGETFUL))
        peer = stack.enter_context(tpch.reference(files))
        clients = {"Repeated": stack.enter_context(server.client()), "Unseen": stack.enter_context(server.client())}
        clients |= {engine: stack.enter_context(server.client(engine=engine)) for engine in ENGINES}
        for name in ("Unseen", *ENGINES):
            clients[name].rows("SET icepilot.tag = 'forgetful'")
        clients["Repeated"].rows("ALTER TABLE with_deletes.lineitem SET ('write.delete.mode' = 'merge-on-read')")
        clients["Repeated"].rows(f"DELETE FROM with_deletes.lineitem WHERE {DELETED}")
        peer.execute(f"CREATE VIEW tpch.kept AS FROM tpch.lineitem WHERE NOT ({DELETED})")

        rows, medians = [], []
        for state, joins in JOINS.items():
            for title, sql in (OWN_QUERIES | {f"Q{number}": tpch.queries(1)[number] for number in joins}).items():
                progress(f"{title}, {state}")
                answer = peer.execute(sql.replace("tpch.lineitem", "tpch.kept") if state == "with_deletes" else sql)
                check = partial(tpch.check_answer, expected=answer.fetchall())
                sql = sql.replace("tpch.lineitem", f"{state}.lineitem")
                for _ in range(LEARNING_RUNS):
                    check(clients["Repeated"].rows(sql))
                timings = race(
                    {name: partial(anew, client, sql) for name, client in clients.items()}, check, options.rounds
                )
                rows.append([title, state, *timings.values()])
                medians.append({name: timing.median for name, timing in timings.items()})

    totals = {name: sum(each[name] for each in medians) for name in clients}
    oracle = sum(min(each[engine] for engine in ENGINES) for each in medians)
    rows.append(["Sum of medians", f"the oracle's: {rounded(oracle)} s", *(f"{rounded(s)} s" for s in totals.values())])
    print_table(["Query", "Table", *clients], rows)
    report(
        [
            Ratio("Routing, repeated queries", "an oracle", totals["Repeated"] / oracle, 1.1),
            Ratio(
                "Routing, repeated queries",
                "the best engine",
                totals["Repeated"] / min(map(totals.__getitem__, ENGINES)),
                1,
            ),
            Ratio("Routing, unseen queries", "an oracle", totals["Unseen"] / oracle, 1.3),
        ]
    )


def anew(client: Client, sql: str) -> list[Row]:
    """With a text of its own, so that no contender is spared the planning."""
    return client.rows(tagged(sql)[0])
