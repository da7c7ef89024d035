"""Who may post records, and who may read the raw bytes in a quarantine."""

import json

import pytest

from .harness.api import Api
from .harness.gate import Gate, counts, invoice_contract, invoices, serve_gate
from .harness.lake import Lake
from .harness.served import Served
from .harness.server import Login
from .harness.wait import wait_for

GUARDS = {
    "reader": "read_only = true",
    "brancher": "branch_only = true",
    "careful": 'approval = [{ on = ["insert"] }]',
    "masked": 'mask = { "lake.billing.invoices.note" = "redact" }',
    "filtered": 'row_filter = { "lake.billing.invoices" = "currency = \'EUR\'" }',
    "tagged": 'mask_tags = { pii = "null" }',
    "elsewhere": 'mask = { "lake.billing.other.note" = "redact" }',
}
GRANTS = {
    "producer": '{ tables = "lake.billing.invoices", allow = ["insert"] }',
    "analyst": '{ tables = "lake.billing.*", allow = ["select"] }',
    "janitor": '{ tables = "lake.billing.invoices_quarantine", allow = ["all"] }',
    "denied": '{ tables = "lake.*", allow = ["all"] }, '
    '{ tables = "lake.billing.invoices", deny = ["select", "insert"], columns = ["note"] }',
}
CONFIG = (
    '[users.root]\npassword = "secret"\nadmin = true\n'
    + "".join(f'[users.{name}]\npassword = "secret"\ngroup = "{name}"\n' for name in GUARDS)
    + "".join(f"[groups.{name}.guards]\n{guards}\n" for name, guards in GUARDS.items())
    + "".join(f'[users.{name}]\npassword = "secret"\nroles = ["{name}"]\n' for name in GRANTS)
    + "".join(f"[roles.{name}]\ngrants = [{grants}]\n" for name, grants in GRANTS.items())
)
RESTRICTED = ("masked", "filtered", "tagged", "denied", "janitor")
SECRET = "pays late"
RAW = json.dumps(invoices(1)[0] | {"note": SECRET, "status": "lost"}).encode()
QUARANTINE = "billing.invoices_quarantine"


def login(name):
    return Login(name, "secret")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, contract = tmp_path_factory.mktemp("rights"), invoice_contract()
    contract["schema"]["properties"]["note"]["x-tags"] = ["pii"]
    with serve_gate(folder, Lake(folder), contract, invoice_contract("other"), config=CONFIG) as gate:
        assert Gate(gate.server, login("producer")).post("invoices", [RAW]) == counts(quarantined=1)
        yield gate.server


def test_a_post_needs_a_login(server):
    for stranger in (None, Login("root", "wrong")):
        for contract in ("invoices", "absent"):
            assert Gate(server, stranger).send(contract, invoices(1, 10)).status_code == 401
    assert Gate(server, login("elsewhere")).post("invoices", invoices(1, 10)) == counts(accepted=1)


def test_a_key_needs_the_scope_to_write(server):
    root = Api(server, login("root"))
    reading, writing = (root.new_key("producer", scope).password for scope in ("tables:read", "tables:write"))
    assert "tables:write" in Gate(server).refusal(403, "invoices", invoices(1, 20), bearer(reading))
    assert Gate(server).post("invoices", invoices(1, 20), bearer(writing)) == counts(accepted=1)
    assert Gate(server).refusal(403, "other", invoices(1, 20), bearer(writing)).startswith("42501")


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.mark.parametrize("name", ["reader", "brancher", "careful", "analyst", *RESTRICTED])
def test_a_restricted_user_cant_post(server, name):
    sqlstate = Gate(server, login(name)).refusal(403, "invoices", [*invoices(1, 30), "broken"])[:5]
    assert sqlstate == ("25006" if name == "reader" else "42501")
    with server.client(login=login("root")) as root:
        assert root.value("SELECT count(*) FROM billing.invoices WHERE invoice_id = 'inv_00000030'") == 0
        assert root.value(f"SELECT count(*) FROM {QUARANTINE}") == 1


@pytest.mark.parametrize("name", ["analyst", "reader", "elsewhere"])
def test_a_reader_of_the_whole_table_sees_raw_records(server, name):
    with server.client(login=login(name)) as client:
        assert client.rows(f"SELECT source, raw FROM {QUARANTINE}") == [("http:producer", RAW)]
        assert client.value("SELECT quarantined FROM icepilot.contracts WHERE name = 'invoices'") == 1
    [record] = Api(server, login(name)).items("/contracts/invoices/quarantine")
    assert record["raw"] == RAW.decode()


@pytest.mark.parametrize("name", RESTRICTED)
def test_for_others_raw_is_null_however_it_is_asked_for(server, name, engine):
    with server.client(login=login("root")) as root:
        snapshot = root.value('SELECT max(snapshot_id) FROM billing."invoices_quarantine$snapshots"')
    with server.client(engine=engine, login=login(name)) as client:
        assert client.rows(f"SELECT kind, id, raw FROM {QUARANTINE}") == [("invalid", None, None)]
        assert client.value(f"SELECT count(*) FROM {QUARANTINE} WHERE raw IS NOT NULL") == 0
        assert client.value(f"SELECT raw FROM {QUARANTINE} FOR VERSION AS OF {snapshot}") is None
        assert SECRET not in str(client.rows(f"SELECT * FROM {QUARANTINE}"))


@pytest.mark.parametrize("name", RESTRICTED)
def test_a_cached_result_doesnt_carry_raw_records_to_others(server, name):
    sql = f"SELECT raw AS for_{name} FROM {QUARANTINE}"
    with (
        server.client(login=login("analyst"), cached=True) as analyst,
        server.client(login=login(name), cached=True) as restricted,
    ):
        assert analyst.value(sql) == RAW
        assert "result cache: hit" in analyst.explain(sql)
        assert [restricted.value(sql), analyst.value(sql)] == [None, RAW]


@pytest.mark.parametrize("name", RESTRICTED)
def test_others_cant_reach_the_quarantines_files(server, name):
    with server.client(login=login(name)) as client:
        for sql in (
            'SELECT * FROM billing."invoices_quarantine$files"',
            f"ALTER TABLE {QUARANTINE} RENAME COLUMN raw TO plain",
            f"ALTER TABLE {QUARANTINE} SET ('icepilot.raw-of' = 'lake.billing.other')",
        ):
            client.refusal(sql, "42501")
    path = "namespaces/billing/tables/invoices_quarantine"
    Served(server, login(name)).refusal(403, "GET", path)
    assert "icepilot.raw-of" in Served(server, login("analyst")).call("GET", path)["metadata"]["properties"]


@pytest.mark.parametrize("name", RESTRICTED)
def test_the_api_shows_others_no_raw_record(server, name):
    for path in ("/contracts/invoices", "/contracts/invoices/quarantine"):
        response = Api(server, login(name)).send("GET", path)
        assert response.status_code in (200, 403, 404)
        assert SECRET not in response.text


@pytest.mark.parametrize("name", ["filtered", "denied", "janitor", "producer"])
def test_a_contract_shows_only_to_readers_of_every_row_and_column(server, name):
    api = Api(server, login(name))
    assert api.send("GET", "/contracts/invoices").status_code in (403, 404)
    assert "invoices" not in [contract["name"] for contract in api.items("/contracts")]
    assert api.rows("SELECT name FROM icepilot.contracts WHERE name = 'invoices'") == []


@pytest.mark.parametrize("name", RESTRICTED)
def test_others_see_no_source_or_reason_either(server, name):
    with server.client(login=login(name)) as client:
        assert client.rows(f"SELECT source, reason, drift FROM {QUARANTINE}") == [(None, None, None)]


def test_the_api_counts_by_kind_where_reasons_are_hidden(server):
    first, second = invoices(2, 40)
    records = [first | {"currency": "XXX"}, second | {"status": "lost"}, "broken"]
    assert Gate(server, login("root")).post("other", records) == counts(quarantined=3)
    whole, masked = (Api(server, login(name)) for name in ("analyst", "elsewhere"))
    assert len({it["reason"] for it in whole.get("/contracts/other")["quarantine"]} - {None}) == 3
    groups = [(it["kind"], it["reason"], it["records"]) for it in masked.get("/contracts/other")["quarantine"]]
    assert groups == [("invalid", None, 2), ("malformed", None, 1)]
    listed = [(it["source"], it["reason"], it["raw"]) for it in masked.items("/contracts/other/quarantine")]
    assert listed == [(None, None, None)] * 3


@pytest.mark.parametrize("name", ["masked", "filtered", "janitor"])
def test_the_quarantine_is_no_back_door_to_the_table(server, name):
    with server.client(login=login(name)) as client:
        client.refusal(f"INSERT INTO {QUARANTINE} VALUES ('a', now(), 'b', 'invalid', 'c', NULL, '{{}}')", "42501")
        client.refusal(f"UPDATE {QUARANTINE} SET raw = '{{}}'", "42501")


def test_a_view_or_a_copy_is_no_way_around(server):
    with server.client(login=login("root")) as root, server.client(login=login("masked")) as masked:
        root.rows(f"CREATE VIEW billing.held AS SELECT raw FROM {QUARANTINE}")
        assert [client.value("SELECT raw FROM billing.held") for client in (root, masked)] == [RAW, None]
        masked.rows(f"CREATE TABLE billing.copied AS SELECT raw FROM {QUARANTINE}")
        assert root.value("SELECT raw FROM billing.copied") is None


def test_refusals_are_audited_and_records_are_not(server):
    Gate(server, login("analyst")).refusal(403, "other", [RAW])
    with server.client(login=login("root")) as root:
        refusals = "SELECT * FROM icepilot.audit WHERE kind = 'refusal' AND detail LIKE '%billing.other%'"
        wait_for("the refusal's record", lambda: root.rows(f"{refusals} AND user_name = 'analyst'"), 10)
        assert SECRET not in str(root.rows("SELECT * FROM icepilot.audit"))
    assert SECRET not in server.process.output()
