"""A changed file reaches open sessions, whole or not at all, and drops none of them."""

import re
import signal
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from threading import Event

import psycopg
import pyarrow as pa
import pytest

from .harness.api import Api
from .harness.clients import ALL_PROTOCOLS, ERRORS
from .harness.lake import Lake
from .harness.pending import ENDLESS, Pending
from .harness.served import Served
from .harness.server import Login, Server, serve, write_config
from .harness.tls import Authority
from .harness.wait import wait_for
from .test_groups import enqueue, occupy
from .test_mysql import connector

CONFIG = """
[users]
root = { password = "secret", admin = true }
ana = { password = "secret", group = "staff", roles = ["all"] }

[roles.all]
grants = [{ tables = "lake.*", allow = ["all"] }]

[groups.staff]
"""
MASKED = CONFIG + 'guards.mask = { "lake.demo.people.email" = "redact" }\n'
WITHOUT_ANA = re.sub("ana = .*\n", "", CONFIG)
ROOT, ANA = Login("root", "secret"), Login("ana", "secret")
EMAIL, BARE = "SELECT email FROM demo.people", "ann@example.com"
PEOPLE = "namespaces/demo/tables/people"
OUTCOME = r"the config was (?:not )?reloaded.*\n"


@dataclass
class Live:
    server: Server
    lake: Lake

    def write(self, config):
        return write_config(self.server.process.log.parent, config + self.lake.config())

    def hang_up(self):
        """Returns what the log says of it."""
        process = self.server.process
        earlier = len(re.findall(OUTCOME, process.output()))
        process.child.send_signal(signal.SIGHUP)
        return wait_for("the reload", lambda: re.findall(OUTCOME, process.output())[earlier:])[0]

    def reload(self, config):
        self.write(config)
        assert self.hang_up().startswith("the config was reloaded")


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("lake"))
    lake.write("demo.nums", pa.table({"n": range(500)}))
    lake.write("demo.people", pa.table({"id": [1], "email": [BARE]}))
    return lake


@pytest.fixture(scope="module")
def server(lake, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("reload"), CONFIG + lake.config()) as server:
        yield server


@pytest.fixture
def live(server, lake):
    live = Live(server, lake)
    live.reload(CONFIG)
    return live


@pytest.fixture
def join(live):
    with ExitStack() as stack:
        yield lambda protocol="postgres", login=ANA, **options: stack.enter_context(
            live.server.client(protocol, login=login, **options)
        )


def is_trusted(port, authority):
    context = ssl.create_default_context(cafile=authority.ca_file)
    try:
        with (
            socket.create_connection(("127.0.0.1", port)) as plain,
            context.wrap_socket(plain, server_hostname="localhost"),
        ):
            return True
    except OSError:
        return False


@pytest.mark.parametrize("way", ["signal", "reload", "section"])
def test_a_new_mask_binds_open_sessions_and_cached_results_at_once(live, server, join, way):
    api, served, browser = Api(server, ROOT), Served(server, ANA), Api(server).browser(ANA)
    clients, catalog = [join(protocol, cached=True) for protocol in ALL_PROTOCOLS], served.pyiceberg()
    assert [client.value(EMAIL) for client in clients] == [BARE] * 3
    assert clients[0].observe(EMAIL)[1]["engine"] == "cache"
    catalog.load_table("demo.people")
    if way == "signal":
        live.reload(MASKED)
    elif way == "reload":
        live.write(MASKED)
        assert api.post("/config/reload") == {"changed": ["groups.staff"], "overridden": [], "others_told": True}
    else:
        api.change({"groups.staff": {"guards": {"mask": {"lake.demo.people.email": "redact"}}}})
    try:
        assert [client.value(EMAIL) for client in clients] == ["****"] * 3
        assert browser.rows(EMAIL) == [["****"]]
        served.refusal(403, "GET", PEOPLE)
        with pytest.raises(Exception, match="Forbidden"):
            catalog.load_table("demo.people")
    finally:
        if way == "section":
            api.change({"groups.staff": None})
    live.reload(CONFIG)
    assert [client.value(EMAIL) for client in clients] == [BARE] * 3


def test_a_new_mask_binds_prepared_statements_and_open_transactions(live, server, join):
    postgres, reading, by_id = join(), join(), f"{EMAIL} WHERE id = ?"
    postgres.rows(f"PREPARE named AS {EMAIL}")
    reading.rows("BEGIN")
    with join("flight").connection.cursor() as flight, connector(server, ANA) as connection:
        mysql = connection.cursor(prepared=True)
        flight.adbc_prepare(f"{EMAIL} WHERE id = $1")

        def read():
            mysql.execute(by_id, [1])
            return [
                postgres.connection.execute(f"{EMAIL} WHERE id = %s", [1], prepare=True).fetchall(),
                postgres.rows("EXECUTE named"),
                flight.execute(f"{EMAIL} WHERE id = $1", [1]).fetchall(),
                mysql.fetchall(),
                reading.rows(EMAIL),
            ]

        assert read() == read() == [[(BARE,)]] * 5
        live.reload(MASKED)
        assert read() == [[("****",)]] * 5


def test_a_new_key_for_hashes_and_a_new_attribute_outdate_cached_results(live, join):
    def config(key, id):
        guards = """guards.mask = { "lake.demo.people.email" = "hash" }
        guards.row_filter = { "lake.demo.people" = "id::text = user_attribute('id')" }\n"""
        return f'mask_key = "{key}"\n' + CONFIG.replace("roles = [", f'attributes.id = "{id}", roles = [') + guards

    ana = join(cached=True)
    live.reload(config("first", 1))
    first = ana.value(EMAIL)
    live.reload(config("second", 1))
    assert ana.value(EMAIL) not in (first, BARE)
    live.reload(config("second", 2))
    assert ana.rows(EMAIL) == []


def test_roles_groups_and_settings_follow_the_file(live, server, join):
    clients, key = [join(protocol) for protocol in ALL_PROTOCOLS], Api(server, ROOT).new_key("ana", "tables:read")
    clients.append(join(login=key))
    clients[0].rows("SET TimeZone = 'Asia/Tokyo'")
    clients[0].rows("CREATE TEMP TABLE kept AS SELECT 7 AS n")
    live.reload(CONFIG.replace("lake.*", "lake.demo.nums").replace("staff", "crew"))
    for client in clients:
        client.refusal(EMAIL, "42501")
    assert clients[0].rows("SELECT table_name FROM information_schema.tables WHERE table_schema = 'demo'") == [
        ("nums",)
    ]
    shown = [clients[0].value(sql) for sql in ("SHOW icepilot.group", "SHOW TimeZone", "SELECT n FROM kept")]
    assert shown == ["crew", "Asia/Tokyo", 7]


def test_an_admin_who_no_longer_is_one_loses_the_api(live, server):
    browser = Api(server).browser(ROOT)
    live.reload(CONFIG.replace("admin = true", "admin = false"))
    browser.refusal(403, "GET", "/config")


def test_a_removed_users_sessions_and_keys_are_refused(live, server, join):
    api = Api(server, ROOT)
    key, browser = api.new_key("ana", "tables:read"), api.browser(ANA)
    postgres, mysql, flight, keyed = *(join(it) for it in ("postgres", "mysql", "flight")), join(login=key)
    live.reload(WITHOUT_ANA)
    for client in (postgres, postgres, mysql, mysql, flight, keyed):
        client.refusal("SELECT 1", "28000")
    for gone in (browser, Api(server, key), Api(server, ANA)):
        gone.refusal(401, "GET", "/session")
    Served(server, ANA).refusal(401, "GET", PEOPLE)
    assert {it["status"] for it in api.items("/keys")} == {"orphaned"}
    assert "users.ana" in api.items("/audit", kind="config", limit=1)[0]["detail"]


def test_a_new_password_is_for_new_logins(live, server, join):
    clients = [join(protocol) for protocol in ALL_PROTOCOLS]
    assert Api(server, ANA).get("/session")
    browser = Api(server).browser(ANA)
    live.reload(CONFIG.replace('"secret", group', '"changed", group'))
    assert [client.value(EMAIL) for client in clients] == [BARE] * 3
    for api in (Api(server, ANA), browser):
        api.refusal(401, "GET", "/session")
    for protocol in ALL_PROTOCOLS:
        with pytest.raises(ERRORS):
            join(protocol)
        assert join(protocol, Login("ana", "changed")).value(EMAIL) == BARE
    records = Api(server, ROOT).items("/audit", kind="config", limit=1)
    assert [record["detail"] for record in records] == ["changed users.ana"]


def test_the_first_user_ends_the_sessions_that_needed_none(lake, tmp_path):
    with serve(tmp_path, lake.config()) as server, ExitStack() as stack:
        clients = [stack.enter_context(server.client(it, login=Login("root", "wrong"))) for it in ALL_PROTOCOLS]
        Live(server, lake).reload(CONFIG)
        for client in clients:
            client.refusal(EMAIL, "28000")
        Api(server).refusal(401, "GET", "/tables")
        assert Api(server, ROOT).call("GET", "/session", headers={"Host": "lake.example"})["is_open"] is False

        # As a file is for a moment, while it is being saved.
        Live(server, lake).write("")
        assert "takes a restart" in Api(server, ROOT).refusal(400, "POST", "/config/reload")
        Api(server).refusal(401, "GET", "/tables")


def test_staged_writes_commit_unless_their_users_rights_changed(live, lake, join):
    lake.write("demo.staged", pa.table({"n": [0]}))
    ana = join()
    for number, (config, is_committed) in enumerate([(CONFIG + "[groups.other]\n", True), (MASKED, False)], start=1):
        ana.rows("BEGIN")
        ana.rows(f"INSERT INTO demo.staged VALUES ({number})")
        live.reload(config)
        ana.rows("COMMIT") if is_committed else ana.refusal("COMMIT", "40001")
    assert ana.rows("SELECT n FROM demo.staged ORDER BY n") == [(0,), (1,)]


def test_a_running_statement_ends_under_the_old_config(live, join):
    rows = (
        join()
        .connection.cursor()
        .stream("SELECT repeat(email, 100) FROM demo.people, demo.nums a, demo.nums b WHERE b.n < 40")
    )
    assert next(rows) == (BARE * 100,)
    live.reload(MASKED + 'engines = ["duckdb"]\nguards.max_result_rows = 1\n')
    assert list(rows) == [(BARE * 100,)] * 19_999


def test_a_queue_keeps_its_count_and_takes_its_new_limits(live, server, join):
    narrow = CONFIG + 'engines = ["datafusion"]\nmax_concurrent = 1\nmax_queued = 2\n'
    live.reload(narrow)
    blocker = occupy(server, join())
    first = enqueue(server, join(), EMAIL)
    live.reload(narrow + 'queue_timeout = "1h"\n')
    second = enqueue(server, join(), EMAIL)
    join().refusal(EMAIL, "53000")
    assert not any(pending.has_ended() for pending in (blocker, first, second))
    live.reload(narrow.replace("max_concurrent = 1", "max_concurrent = 2"))
    assert (first.outcome(), second.outcome()) == (BARE, BARE)

    other = Pending(join(), ENDLESS)
    wait_for("both slots to be taken", lambda: server.metric("icepilot_group_running") == 2)
    live.reload(narrow)
    third = enqueue(server, join(), EMAIL)
    assert other.cancel() == "57014"
    wait_for("one slot to be free", lambda: server.metric("icepilot_group_running") == 1)
    assert not third.has_ended()
    assert (blocker.cancel(), third.outcome()) == ("57014", BARE)


def test_a_days_spending_outlasts_a_reload(live, join):
    live.reload(CONFIG + 'guards.daily_scan = "1GiB"\n')
    ana, total = join(), "SELECT sum(n) FROM demo.nums"
    scanned = sum(ana.observe(total)[1]["bytes_scanned"] for _ in range(3))
    live.reload(CONFIG + f'guards.daily_scan = "{scanned}B"\n')
    ana.refusal(total, "53400")


def test_a_new_rule_that_names_nothing_is_counted(live, server):
    live.reload(MASKED.replace("people", "poeple"))
    wait_for("the idle rule", lambda: server.metric("icepilot_idle_rules") == 1)


def test_engines_and_policies_follow_the_file(live, join):
    ana = join()
    live.reload(CONFIG + '[engines.spare]\ntype = "duckdb"\n[[policies]]\ntables = "*"\nmax_blast_radius = 3\n')
    assert (ana.rows("SELECT name FROM icepilot.engines"), ana.observe(EMAIL)[1]["engine"]) == ([("spare",)], "spare")
    assert ana.rows("SELECT DISTINCT max_blast_radius FROM icepilot.policies") == [(3,)]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (MASKED + "max_concurent = 1\n", r'icepilot\.toml:\d+: .*did you mean "max_concurrent"'),
        (MASKED + "[oops\n", r"icepilot\.toml:\d+: "),
        (MASKED + '[tls]\ncertificate = "icepilot.toml"\nkey = "icepilot.toml"\n', "certificate"),
        (MASKED + "[limits]\nconnections = 9\n", "limits.*restart"),
        (MASKED + '[catalogs.pond]\ntype = "sql"\nuri = "sqlite:///p.db"\nwarehouse = "p"\n', "catalogs.*restart"),
        (MASKED + "[maintenance]\nthreads = 1\n", "maintenance.*restart"),
        (MASKED + '[telemetry]\nlog_format = "json"\n', "telemetry.log_format.*restart"),
        ('column_cache = "off"\n' + MASKED, "column_cache.*restart"),
        ('audit_key = "another"\n' + MASKED, "audit_key.*restart"),
        ('login_key = "another"\n' + MASKED, "login_key.*restart"),
        (lambda file: file.write_text(file.read_text().replace("127.0.0.1:0", "127.0.0.1:1", 1)), "listen.*restart"),
        (lambda file: file.write_text(file.read_text().replace("icepilot-data", "other")), "data_dir.*restart"),
        (lambda file: file.unlink(), r"could not read .*icepilot\.toml"),
    ],
    ids=lambda value: value.partition(".*")[0] if isinstance(value, str) and "\n" not in value else "",
)
def test_a_bad_file_leaves_the_old_config_whole(live, server, join, config, cause):
    ana, refused = join(), 'icepilot_config_reloads_total{outcome="refused"}'
    earlier = server.metric(refused)
    config(live.write(MASKED)) if callable(config) else live.write(config)
    assert re.match(f"the config was not reloaded: .*{cause}", live.hang_up())
    assert re.search(cause, Api(server, ROOT).refusal(400, "POST", "/config/reload"))
    assert (ana.value(EMAIL), server.metric(refused)) == (BARE, earlier + 2)


def test_a_change_by_the_api_takes_nothing_from_a_file_that_was_not_reloaded(live, server, join):
    live.write(MASKED + "[half written")
    for value in ({}, None):
        Api(server, ROOT).change({"groups.new": value})
    assert join().value(EMAIL) == BARE


def test_tls_is_turned_on_rotated_and_turned_off(live, server, join, tmp_path):
    def connect(authority):
        return psycopg.connect(server.dsn(ANA), sslmode="verify-full", sslrootcert=str(authority.ca_file))

    def assert_served_by(authority):
        context = ssl.create_default_context(cafile=authority.ca_file)
        connect(authority).close()
        server.mysql(ANA, ssl=context, ssl_disabled=False).close()
        assert all(is_trusted(server.ports[listener], authority) for listener in ("flight", "http"))

    plain, first = join(), Authority(tmp_path)
    live.reload(CONFIG + first.config(required=True))
    assert_served_by(first)
    with pytest.raises(psycopg.OperationalError):
        psycopg.connect(server.dsn(ANA), sslmode="disable")
    with connect(first) as encrypted:
        # It has the same paths, so the file doesn't change.
        second = Authority(tmp_path)
        assert live.hang_up().startswith("the config was reloaded")
        assert_served_by(second)

        second.key_file.write_bytes(Authority(tmp_path / "other").key_file.read_bytes())
        assert live.hang_up().startswith("the config was not reloaded")
        assert_served_by(second)

        live.reload(CONFIG)
        assert not is_trusted(server.ports["http"], second)
        assert encrypted.execute(EMAIL).fetchall() == plain.rows(EMAIL) == join().rows(EMAIL) == [(BARE,)]


def test_under_load_every_query_sees_one_config_or_the_other(live, server, join):
    # A mix of the two would leave a user without a group, or show a masked value beside an unfiltered count.
    other = (MASKED + 'guards.row_filter = { "lake.demo.nums" = "n < 10" }\n').replace("staff", "crew")
    sql, is_done = "SELECT email, count(*) FROM demo.people, demo.nums GROUP BY email", Event()
    clients = [join(protocol, cached=cached) for protocol in ALL_PROTOCOLS for cached in (False, True)]
    seen = []

    def ask(client):
        while not is_done.is_set():
            seen.extend(client.rows(sql))

    with ThreadPoolExecutor(len(clients)) as pool:
        askers = [pool.submit(ask, client) for client in clients]
        try:
            for config, row in [(other, ("****", 10)), (CONFIG, (BARE, 500))] * 8:
                live.reload(config)
                wait_for("the new answer", lambda row=row: row in seen[-3:] or any(it.done() for it in askers))
        finally:
            is_done.set()
    assert [asker.exception() for asker in askers] == [None] * len(clients)
    assert set(seen) == {("****", 10), (BARE, 500)}
