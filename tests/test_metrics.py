"""/metrics, and the dashboard, the alerts and the manual that depend on its names."""

import json
import re
import signal
from pathlib import Path

import psycopg
import pyarrow as pa
import pytest
import yaml

from .harness.clients import ENGINES
from .harness.gate import Gate, gate_config, invoice_contract, invoices
from .harness.lake import Lake
from .harness.pending import ENDLESS, Pending
from .harness.prometheus import promtool, run_prometheus, series_of
from .harness.server import Login, serve
from .harness.wait import wait_for

ROOT = Path(__file__).parent.parent
ALERTS, DASHBOARD = ROOT / "deploy/prometheus/alerts.yml", ROOT / "deploy/grafana/icepilot.json"
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
TARGETS = [target for panel in json.loads(DASHBOARD.read_text())["panels"] for target in panel.get("targets", [])]
MANUAL = (ROOT / "docs/observability.md").read_text()

# Each appears only after a fault, a race or another engine's work, which other tests bring about.
RARE = {
    "icepilot_commit_conflicts_total",
    "icepilot_engine_failovers_total",
    "icepilot_engine_trials_total",
    "icepilot_incident_steps_total",
    "icepilot_ingest_refusals_total",
    "icepilot_kafka_lag_records",
    "icepilot_result_cache_waiting",
    "icepilot_scan_reports_total",
    "icepilot_table_check_failures_total",
}

ADMIN, AGENT, WARNED = (Login(name, "secret") for name in ("admin", "agent", "warned"))
CROWD = [Login(f"person{number}", "secret") for number in range(8)]
CONFIG = """
[users]
admin = { password = "secret", admin = true }
agent = { password = "secret", group = "agents" }
warned = { password = "secret", group = "warned" }
"""
CONFIG += "".join(f'{login.user} = {{ password = "secret" }}\n' for login in CROWD)
CONFIG += """
[groups]
agents = { max_concurrent = 1, queue_timeout = "100ms", guards = { read_only = true } }
warned = { guards = { read_only = true, warn = true } }
"""


def names_in(text):
    """A histogram's series go by its name."""
    return set(re.findall(r"\b((?:icepilot|process)_[a-z_]+?)(?:_bucket|_sum|_count)?\b", text))


def documented():
    """The labels of each metric in the manual's tables."""
    rows = re.findall(r"^\| `((?:icepilot|process)_\w+)` \|([^|]*)\|", MANUAL, re.MULTILINE)
    return {name: set(re.findall(r"`(\w+)`", labels)) for name, labels in rows}


def work(server):
    with server.client(login=ADMIN, cached=True) as admin, server.client(login=WARNED) as warned:
        admin.rows("CREATE TABLE demo.written (n bigint)")
        for number in range(2):
            warned.rows(f"INSERT INTO demo.written VALUES ({number})")
            admin.rows("SELECT sum(n) FROM demo.nums")
        admin.rows("CALL system.rewrite_data_files('demo.written', options => map('rewrite-all', 'true'))")
    Gate(server, ADMIN).post("invoices", [*invoices(3), "malformed"])
    for engine in ENGINES:
        with server.client(engine=engine, login=ADMIN) as admin:
            admin.rows("SELECT max(n) FROM demo.nums")
    with server.client(login=AGENT) as first, server.client(login=AGENT) as second:
        first.refusal("DELETE FROM demo.written", "25006")
        endless = Pending(first, ENDLESS)
        wait_for("the slot to be taken", lambda: 'icepilot_group_running{group="agents"} 1' in server.get("/metrics"))
        second.refusal("SELECT min(n) FROM demo.nums", "57014")
        assert endless.cancel() == "57014"
    with pytest.raises(psycopg.OperationalError):
        server.postgres(Login("admin", "wrong"))
    server.process.child.send_signal(signal.SIGHUP)
    server.process.wait_for_output("the config was reloaded")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It has done one of most things."""
    folder = tmp_path_factory.mktemp("metrics")
    lake = Lake(folder)
    lake.write("demo.nums", pa.table({"n": range(1, 501)}))
    with serve(folder, gate_config(folder, lake, invoice_contract(), config=CONFIG)) as server:
        work(server)
        yield server


@pytest.fixture(scope="module")
def prometheus(server, tmp_path_factory):
    with run_prometheus(tmp_path_factory.mktemp("prometheus"), server, ALERTS) as prometheus:
        wait_for("two scrapes", lambda: prometheus.labels_of("rate(icepilot_queries_total[1m])"))
        yield prometheus


def test_the_manual_lists_exactly_the_metrics_and_their_labels(server):
    def missing():
        return set(documented()) - RARE - names_in(server.get("/metrics"))

    try:
        wait_for("the periodic metrics", lambda: not missing(), 20)
    except TimeoutError:
        assert not missing()
    for series, labels in series_of(server.get("/metrics")):
        [name] = names_in(series)
        assert {label for label, _ in labels} - {"le"} == documented().get(name), name


def test_the_metrics_of_the_source_are_those_of_the_manual():
    source = "".join(path.read_text() for path in ROOT.glob("*/src/**/*.rs"))
    recorded = re.findall(r'(?:counter|gauge|histogram)!\(\s*"(\w+)"', source)
    assert set(recorded) <= set(documented())
    assert [name for name in RARE if f'"{name}"' not in source] == []


def test_no_file_names_a_metric_that_does_not_exist():
    pages = "".join(path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    # Other names start alike, such as MySQL's variables and the columns of system tables.
    in_pages = {name for name in names_in(pages) if name.endswith(("_total", "_seconds", "_bytes"))}
    assert in_pages | names_in(MANUAL + ALERTS.read_text() + DASHBOARD.read_text()) == set(documented())


def test_promtool_finds_no_fault_in_the_exposition(server):
    promtool("check", "metrics", text=server.get("/metrics"))


def test_users_tables_and_statements_add_no_series(server):
    def visit(login):
        table = f"demo.of_{login.user}"
        with server.client(engine="datafusion", login=login) as client:
            client.rows(f"SET application_name = 'tool of {login.user}'")
            client.rows(f"CREATE TABLE {table} AS SELECT 1 AS {login.user}")
            client.rows(f"SELECT * FROM {table} WHERE {login.user} > {len(login.user)}")
            client.refusal(f"SELECT * FROM {table}_missing", "42P01")
            client.refusal(f"SELECT 1 / ({login.user} - 1) FROM {table}", "22012")
        with pytest.raises(psycopg.OperationalError):
            server.postgres(Login(f"{login.user}_unknown", "wrong"))
        return {(name, labels) for name, labels in series_of(server.get("/metrics")) if labels}

    first, *_, last = map(visit, CROWD)
    assert last == first
    assert "person" not in server.get("/metrics")


def test_counters_count(server):
    def value(series):
        return float(re.search(rf"^{re.escape(series)} (\S+)$", server.get("/metrics"), re.MULTILINE)[1])

    assert value('icepilot_config_reloads_total{outcome="applied"}') == 1
    assert value('icepilot_guard_warnings_total{group="warned"}') == 2
    assert server.metric("icepilot_guard_verdicts_total") == 1
    assert value('icepilot_commits_total{outcome="applied"}') >= 3
    assert (value("icepilot_store_up"), value("icepilot_replicas")) == (1, 1)
    # The alerts on these would miss a first step that also made the series.
    assert value('icepilot_commits_total{outcome="unknown"}') == 0
    assert value('icepilot_config_reloads_total{outcome="refused"}') == 0
    assert value("icepilot_audit_dropped_total") == 0
    assert value("process_open_fds") > 4
    assert 0.5 < value("process_resident_memory_bytes") / server.process.resident_bytes() < 2


def test_each_query_of_the_dashboard_gives_the_series_of_its_legend(prometheus):
    for target in TARGETS:
        expression = target["expr"]
        for variable, value in {"$job": "icepilot", "$instance": ".*", "$__rate_interval": "1m"}.items():
            expression = expression.replace(variable, value)
        found = prometheus.labels_of(expression)
        assert found or names_in(expression) & RARE, expression
        for labels in found:
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(labels), expression


def test_no_alert_fires_on_a_sound_server(prometheus):
    def rules():
        return [rule for group in prometheus.api("rules")["groups"] for rule in group["rules"]]

    wait_for("each rule to run", lambda: all(rule["health"] != "unknown" for rule in rules()))
    assert {rule["name"]: (rule["health"], rule["state"] == "firing") for rule in rules()} == {
        rule["alert"]: ("ok", False) for rule in RULES
    }


def test_each_alert_passes_a_test_and_is_in_the_manual():
    cases = ALERTS.with_name("alerts_test.yml")
    promtool("check", "rules", ALERTS)
    promtool("test", "rules", cases)
    for text in (cases.read_text(), MANUAL):
        assert set(re.findall(r"Icepilot[A-Z]\w+", text)) == {rule["alert"] for rule in RULES}
