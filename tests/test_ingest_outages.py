"""What the gate answers while its catalog or its store fails, and that the same request can then be sent again."""

import pytest

from .harness.gate import Gate, counts, gate_config, invoice_contract, invoices, write_contracts
from .harness.lake import Lake, catalog_config
from .harness.relay import HANG_UP, forward, relay
from .harness.replicas import ROOT, ROOT_USER, run_replicas, stoppable_postgres, store_config
from .harness.rest import error, is_commit, when
from .harness.served import Served
from .harness.server import serve
from .harness.wait import wait_for

FIRST, SECOND = invoices(5), invoices(5, 5)
BODY = [*SECOND, "broken"]


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path)


@pytest.fixture
def front(lake, tmp_path):
    """The lake as a `rest` catalog behind a relay."""
    (tmp_path / "catalog").mkdir()
    with serve(tmp_path / "catalog", lake.config()) as host, relay(forward(Served(host).uri)) as front:
        yield front


@pytest.fixture
def gate(front, tmp_path):
    config = f'contracts_dir = "{write_contracts(tmp_path, invoice_contract())}"\n'
    with serve(tmp_path, config + catalog_config("lake", {"type": "rest", "uri": front.url})) as server:
        assert Gate(server).post("invoices", FIRST) == counts(accepted=5)
        yield Gate(server)


def assert_has(lake, records, held):
    rows, quarantine = (
        lake.catalog.load_table(f"billing.invoices{suffix}").scan().to_arrow() for suffix in ("", "_quarantine")
    )
    assert sorted(rows["invoice_id"].to_pylist()) == [record["invoice_id"] for record in records]
    assert quarantine["raw"].to_pylist() == held


@pytest.mark.parametrize(
    "failure",
    [lambda *_: error(503, "busy"), when(is_commit, lambda *_: error(403, "read only"))],
    ids=["down", "refusing"],
)
def test_while_the_catalog_fails_nothing_is_stored(lake, front, gate, failure):
    front.layers[:] = [failure]
    gate.refusal(503, "invoices", BODY)
    assert_has(lake, FIRST, [])
    front.layers.clear()
    assert gate.post("invoices", BODY) == counts(accepted=5, quarantined=1)
    assert_has(lake, FIRST + SECOND, [b"broken"])


def test_a_commit_whose_answer_is_lost_is_found_and_acknowledged(lake, front, gate):
    front.layers[:] = [when(is_commit, lambda request, upstream: upstream(request) and HANG_UP)]
    assert gate.post("invoices", BODY) == counts(accepted=5, quarantined=1)
    assert gate.post("invoices", BODY) == counts(duplicates=5, quarantined=1)
    assert_has(lake, FIRST + SECOND, [b"broken"])


@pytest.mark.parametrize("lands", ["before the retry", "during the retry", "after the retry"])
def test_a_commit_that_arrives_late_repeats_no_record(lake, front, gate, lands):
    def keep(request, upstream):
        late.append(lambda: upstream(request).status)
        return error(504, "gateway timeout")

    def let_it_come_first(request, upstream):
        front.layers.clear()
        assert late[0]() == 204
        return upstream(request)

    late = []
    front.layers[:] = [when(is_commit, keep)]
    assert "unknown" in gate.refusal(503, "invoices", BODY)
    front.layers[:] = [when(is_commit, let_it_come_first)] if lands == "during the retry" else []
    if lands == "before the retry":
        assert late[0]() == 204
    if lands == "after the retry":
        assert gate.post("invoices", BODY) == counts(accepted=5, quarantined=1)
        assert late[0]() == 409
    else:
        assert gate.post("invoices", BODY) == counts(duplicates=5, quarantined=1)
    assert_has(lake, FIRST + SECOND, [b"broken"])


def test_while_the_store_is_down_nothing_is_stored(lake, tmp_path):
    with stoppable_postgres() as postgres:
        config = gate_config(tmp_path, lake, invoice_contract(), config=store_config(postgres.url)) + ROOT_USER
        with run_replicas(tmp_path, config) as [replica]:
            gate = Gate(replica.server, ROOT)
            assert gate.post("invoices", FIRST) == counts(accepted=5)
            with postgres.stopped():
                gate.refusal(503, "invoices", BODY)
                assert_has(lake, FIRST, [])
            reply = wait_for("the gate to open", lambda: gate.send("invoices", BODY))
    assert reply.json() == counts(accepted=5, quarantined=1)
    assert_has(lake, FIRST + SECOND, [b"broken"])
