"""While the store is down reads go on, what needs a record is refused, and afterwards the chain lacks nothing."""

from contextlib import ExitStack, contextmanager

import pyarrow as pa
import pytest

from .harness.api import Api
from .harness.clients import ALL_PROTOCOLS, ERRORS, tagged
from .harness.lake import Lake
from .harness.process import run
from .harness.replicas import ROOT, ROOT_USER, outcome, run_replicas, stoppable_postgres, store_config
from .harness.served import Served
from .harness.server import Login, write_config
from .harness.services import POSTGRES_PASSWORD, new_database
from .harness.wait import wait_for
from .upkeep import ACT, fragmented, policy, wait_for_kinds

CONFIG = """
[groups]
careful.guards.approval = [{ tables = "lake.demo.*" }]
daily.guards.daily_scan = "1GiB"
readers.guards.read_only = true

[users]
ana = { password = "secret" }
bot = { password = "secret", group = "careful" }
daily = { password = "secret", group = "daily" }
reader = { password = "secret", group = "readers" }
"""
ANA, BOT, DAILY, READER = (Login(user, "secret") for user in ("ana", "bot", "daily", "reader"))
READ, WRITE = "SELECT sum(n) FROM demo.nums WHERE n > 490", "INSERT INTO demo.written VALUES (1)"


@pytest.fixture(scope="module")
def postgres():
    with stoppable_postgres() as postgres:
        yield postgres


@contextmanager
def serving(postgres, folder, count=1):
    lake = Lake(folder)
    lake.write("demo.nums", pa.table({"n": range(1, 501)}))
    lake.create("demo.written", pa.schema({"n": pa.int64()}))
    config = store_config(new_database(postgres.url)) + lake.config() + CONFIG + ROOT_USER
    with run_replicas(folder, *[config + policy("lake.loop.*", layout=ACT)] * count) as replicas:
        yield lake, *replicas


def wait_until(state, *replicas):
    for replica in replicas:
        wait_for(
            f"the store to be {state}", lambda it=replica: it.server.metric("icepilot_store_up") == (state == "up")
        )


def new_key(replica):
    key = replica.api.new_key("ana", "tables:read")
    assert reads(replica, key)
    return key


def reads(replica, login):
    try:
        with replica.server.client(login=login) as client:
            return client.value(READ) == 4955
    except ERRORS:
        return False


def leave_records(replica):
    """A login, a failed one and a refusal. Returns the tag of the last."""
    before = replica.server.metric("icepilot_audit_spooled")
    assert not reads(replica, Login("reader", "wrong"))
    sql, tag = tagged(WRITE)
    with replica.server.client(login=READER) as client:
        client.refusal(sql, "25006")
    wait_for("the spool", lambda: replica.server.metric("icepilot_audit_spooled") >= before + 3)
    return tag


def assert_in_the_chain(replica, tags):
    def records():
        return replica.api.items("/audit", user="reader")

    wait_for("the spool to empty", lambda: not replica.server.metric("icepilot_audit_spooled"))
    wait_for("the records", lambda: len(records()) >= 3 * len(tags))
    assert sorted(it["kind"] for it in records()) == sorted(["login", "login_failed", "refusal"] * len(tags))
    assert [sum(tag in (it["sql"] or "") for it in records()) for tag in tags] == [1] * len(tags)
    assert replica.api.items("/audit", kind="gap") == []
    replica.api.post("/audit/verify", {})


class TestWhileItIsDown:
    @pytest.fixture(scope="class")
    @classmethod
    def before(cls, postgres, tmp_path_factory):
        """A replica, and what it had when the store went: a key, an open session and an approval."""
        with serving(postgres, tmp_path_factory.mktemp("outage")) as (lake, replica), ExitStack() as stack:
            key, session = new_key(replica), stack.enter_context(replica.server.client(login=ANA))
            Api(replica.server, BOT).refusal(409, "POST", "/sql", {"sql": READ})
            replica.api.post("/approvals/1/approve", {})
            with postgres.stopped():
                wait_until("down", replica)
                yield {"lake": lake, "replica": replica, "key": key, "session": session}

    @pytest.fixture
    def replica(self, before):
        return before["replica"]

    def test_keys_and_open_sessions_go_on(self, before, replica):
        assert reads(replica, before["key"])
        assert before["session"].value(READ) == 4955

    @pytest.mark.parametrize("protocol", ALL_PROTOCOLS)
    def test_a_password_login_reads_and_cannot_write(self, before, replica, protocol):
        with replica.server.client(protocol, login=ANA) as client:
            assert POSTGRES_PASSWORD not in client.refusal(WRITE, "58030")
            assert client.value(READ) == 4955
        assert before["lake"].catalog.load_table("demo.written").snapshots() == []

    @pytest.mark.parametrize(
        ("login", "sql"),
        [
            (ANA, "CREATE TABLE demo.new (n bigint)"),
            (ANA, "DROP TABLE demo.written"),
            (ANA, "DELETE FROM demo.nums WHERE n = 500"),
            (ANA, "CALL system.rewrite_data_files('demo.nums', options => map('rewrite-all', 'true'))"),
            (ROOT, "CALL system.set_policy('lake.*', 'max_blast_radius = 1')"),
            (ROOT, "CALL system.deny(1)"),
            (BOT, READ),
            (BOT, "SELECT min(n) FROM demo.nums"),
            (DAILY, READ),
        ],
        ids=["create", "drop", "delete", "call", "policy", "decision", "approved", "needs approval", "budget"],
    )
    def test_what_needs_the_store_is_refused(self, before, replica, login, sql):
        with replica.server.client(login=login) as client:
            client.refusal(sql, "58030")
        catalog = before["lake"].catalog
        assert (len(catalog.list_tables("demo")), len(catalog.load_table("demo.nums").snapshots())) == (2, 1)

    def test_the_served_catalog_is_read_and_not_changed(self, replica):
        served = Served(replica.server, ANA)
        served.call("GET", "namespaces/demo/tables/nums")
        assert served.send("DELETE", "namespaces/demo/tables/written").status_code >= 500
        served.call("GET", "namespaces/demo/tables/written")

    def test_it_stays_ready_and_the_api_says_what_is_wrong(self, replica):
        replica.server.get("/readyz")
        assert replica.api.get("/replicas")["store_is_up"] is False
        assert replica.api.rows("SELECT max(n) FROM demo.nums") == [[500]]
        assert replica.api.refusal(503, "POST", "/keys", {"user_name": "ana"}).startswith("58030")
        replica.api.refusal(503, "POST", "/config/versions", {"changes": {"guards.new": {"read_only": True}}})
        assert POSTGRES_PASSWORD not in replica.server.process.output()

    def test_query_records_are_dropped_and_counted(self, replica):
        dropped = replica.server.metric("icepilot_telemetry_dropped_total")
        assert reads(replica, ANA)
        wait_for("the count", lambda: replica.server.metric("icepilot_telemetry_dropped_total") > dropped)

    def test_no_replica_starts(self, replica, tmp_path):
        write_config(tmp_path, replica.config)
        result = run(tmp_path, "serve")
        assert (result.returncode, "could not open the store" in result.stderr) == (4, True), result.stderr
        assert POSTGRES_PASSWORD not in result.stderr


def test_everything_resumes_and_the_spools_join_the_chain(postgres, tmp_path):
    with serving(postgres, tmp_path, 2) as (lake, *pair), pair[0].server.client(login=ANA) as session:
        with postgres.stopped():
            wait_until("down", *pair)
            tags = [leave_records(replica) for replica in pair]
            for replica, tag in zip(pair, tags, strict=True):
                assert tag in (replica.folder / "icepilot-data/audit.spool").read_text()
            table = fragmented(lake, "loop.t")
            session.refusal(WRITE, "58030")
        wait_until("up", *pair)
        for replica in pair:
            assert_in_the_chain(replica, tags)
            assert reads(replica, DAILY)
        assert outcome(session, WRITE) == "ok"
        assert session.observe("SELECT count(*) FROM demo.written")[0] == [(1,)]
        wait_for_kinds(session, table, "compact")
        assert [it["name"] for it in pair[1].api.get("/replicas")["replicas"]] == [it.name for it in pair]


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_the_spool_outlasts_a_restart(postgres, tmp_path, ending):
    with serving(postgres, tmp_path) as (_, replica):
        with postgres.stopped():
            wait_until("down", replica)
            tag = leave_records(replica)
            getattr(replica, ending)()
        replica.start()
        assert_in_the_chain(replica, [tag])


def test_a_transaction_that_the_outage_meets_commits_nothing(postgres, tmp_path):
    with serving(postgres, tmp_path) as (_, replica), replica.server.client(login=ANA) as client:
        client.rows("BEGIN")
        client.rows(WRITE)
        with postgres.stopped():
            client.refusal("COMMIT", "58030")
        wait_until("up", replica)
        assert client.value("SELECT count(*) FROM demo.written") == 0
        wait_for("its intent to go", lambda: outcome(client, "SELECT 1 / count(*) FROM icepilot.intents") == "22012")


@pytest.mark.full
def test_keys_last_a_minute(postgres, tmp_path):
    with serving(postgres, tmp_path) as (_, replica):
        key = new_key(replica)
        with postgres.stopped():
            wait_until("down", replica)
            with pytest.raises(TimeoutError):
                wait_for("the key to fail early", lambda: not reads(replica, key), seconds=45)
            wait_for("the key to fail", lambda: not reads(replica, key))
            assert reads(replica, ANA)
        wait_for("the key to work again", lambda: reads(replica, key))
