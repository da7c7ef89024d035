"""What is particular to Spark: its connection string, its sessions, its streams, and the corners of its SQL."""

import hashlib
import json
import random
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal
from fractions import Fraction

import grpc
import pyarrow as pa
import pytest

from .harness.clusters import running, start_spark
from .harness.process import run
from .harness.server import Login, serve, write_config
from .harness.services import free_port
from .harness.tls import Authority
from .harness.wait import wait_for

TOKEN = "t0ken+of/spark"
DATAFUSION = '[engines.datafusion]\ntype = "datafusion"\nlargest_scan = "1B"\n'
UUID = re.compile(rb"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Relay(grpc.GenericRpcHandler):
    """Stands before the real Spark, as the proxy that gives it TLS does. `change` gets each call, and the way on."""

    def __init__(self, channel):
        self.channel, self.calls, self.change = channel, [], None

    def service(self, details):
        def answer(request, context):
            name, forward = details.method.rpartition("/")[2], self.channel.unary_stream(details.method)
            self.calls.append((name, dict(details.invocation_metadata), request))
            try:
                yield from self.change(name, request, forward, context) if self.change else forward(request)
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())

        return grpc.unary_stream_rpc_method_handler(answer)

    def sessions(self, name):
        return [UUID.search(request)[0] for called, _, request in self.calls if called == name]


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def relayed(clusters, authority):
    with grpc.insecure_channel(f"127.0.0.1:{clusters.ports.spark}", [("grpc.enable_http_proxy", 0)]) as channel:
        relay = Relay(channel)
        server = grpc.server(ThreadPoolExecutor(8), [relay])
        pair = authority.key_file.read_bytes(), authority.certificate_file.read_bytes()
        relay.port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
        server.start()
        yield relay
        server.stop(0).wait()


@pytest.fixture
def relay(relayed):
    relayed.calls.clear()
    yield relayed
    relayed.change = None


def engine_at(url, settings=""):
    return f'[engines.spark]\ntype = "spark"\nurl = "{url}"\n{settings}\n'


@pytest.fixture
def behind_relay(lake, clusters, relay, authority, tmp_path):
    url = f"sc://127.0.0.1:{relay.port}/;use_ssl=true;token={TOKEN.replace('/', '%2F')};user_id=ada;x-cluster=blue"
    settings = f'ca_file = "{authority.ca_file}"\ncatalogs = {{ lake = "{clusters.catalog}" }}'
    native = '[groups.native]\ndialect = "spark"\n[[selectors]]\ntag = "native"\ngroup = "native"\n'
    with serve(tmp_path, lake.config() + engine_at(url, settings) + DATAFUSION + native) as server:
        yield server
        assert TOKEN not in server.process.output()


@contextmanager
def on_spark(server):
    with server.client(engine="spark") as client:
        yield client


@pytest.fixture
def spark(cluster_server):
    with on_spark(cluster_server) as client:
        yield client


@pytest.mark.parametrize(
    ("url", "settings", "cause"),
    [
        ("http://127.0.0.1:15002", "", "sc://host:port"),
        ("sc://127.0.0.1/path", "", "/;name=value"),
        (f"sc://127.0.0.1/?token={TOKEN}", "", "/;name=value"),
        ("sc://127.0.0.1/;use_ssl=yes", "", "true or false"),
        ("sc://127.0.0.1/;session_id=1", "", "session_id"),
        ("sc://127.0.0.1/;token=a%0Ab", "", "characters"),
        ("sc://127.0.0.1/;token=other", f'token = "{TOKEN}"', "twice"),
        ("sc://127.0.0.1", f'password = "{TOKEN}"', "no password"),
        ("sc://spark.invalid", f'token = "{TOKEN}"', "only over TLS"),
    ],
)
def test_a_bad_address_stops_the_server_before_it_connects(lake, tmp_path, url, settings, cause):
    result = run(tmp_path, "serve", "--config", write_config(tmp_path, lake.config() + engine_at(url, settings)))
    assert result.returncode != 0
    assert cause in result.stderr
    assert TOKEN not in result.stderr


def test_each_call_goes_over_tls_with_the_token_and_the_urls_headers(behind_relay, relay):
    with on_spark(behind_relay) as client:
        assert client.value("SELECT sum(n) FROM demo.nums") == 125250
    # If the first probe and the query each open a session, one of the two is released.
    assert {name for name, _, _ in relay.calls} - {"ReleaseSession"} == {"Config", "ExecutePlan"}
    for _, headers, request in relay.calls:
        assert (headers["authorization"], headers["x-cluster"]) == (f"Bearer {TOKEN}", "blue")
        assert b"\x03ada" in request


def test_an_unknown_authority_is_sent_nothing(lake, relay, tmp_path):
    url, other = f"sc://127.0.0.1:{relay.port}/;use_ssl=true", Authority(tmp_path / "other")
    config = lake.config() + engine_at(url, f'token = "unsent"\nca_file = "{other.ca_file}"')
    with serve(tmp_path, config) as server, on_spark(server) as client:
        client.refusal("SELECT 1", "08006")
    assert not [headers for _, headers, _ in relay.calls if "unsent" in headers["authorization"]]


def test_a_session_that_spark_has_closed_or_forgotten_is_made_again_with_its_settings(behind_relay, relay):
    # Under Spark's defaults, the product would have 6 decimals.
    sql = "SELECT max(n * 0.0000000001::numeric(38,10) * n::numeric(38,0)) FROM demo.nums"
    with on_spark(behind_relay) as client:
        assert client.value(sql) == Decimal("0.000025")
        [(_, _, request)] = [call for call in relay.calls if call[0] == "ExecutePlan"]
        # Both messages start with the session and the user.
        identity = request[: request.index(b"\x03ada") + 4]
        relay.channel.unary_unary("/spark.connect.SparkConnectService/ReleaseSession")(identity)
        assert client.value(sql) == Decimal("0.000025")

        # An id that it has never seen is all that a restarted Spark gets.
        known, unknown = relay.sessions("ExecutePlan")[-1], str(uuid.uuid4()).encode()
        relay.change = lambda _, request, forward, context: forward(request.replace(known, unknown))
        assert client.value(sql) == Decimal("0.000025")
    assert len(set(relay.sessions("ExecutePlan"))) == 3


def test_a_native_statement_leaves_nothing_behind(behind_relay, relay):
    with behind_relay.client(cached=True) as native, on_spark(behind_relay) as client:
        native.rows("SET icepilot.tag = 'native'")
        native.rows("CREATE TEMPORARY VIEW seen AS SELECT 1")
        native.refusal("SELECT * FROM seen", "42P01")
        used = set(relay.sessions("ExecutePlan"))
        wait_for("their sessions to be released", lambda: used <= set(relay.sessions("ReleaseSession")))
        assert client.value("SELECT 1") == 1
        assert relay.sessions("ExecutePlan")[-1] not in used


@pytest.mark.parametrize(
    ("code", "message", "sqlstate"),
    [
        (grpc.StatusCode.UNAVAILABLE, "no healthy upstream", "08006"),
        (grpc.StatusCode.UNAUTHENTICATED, "Invalid authentication token", "08000"),
        (grpc.StatusCode.RESOURCE_EXHAUSTED, "too many requests", "53000"),
        (grpc.StatusCode.UNKNOWN, "Java heap space", "53200"),
        (grpc.StatusCode.INTERNAL, f"[DATATYPE_MISMATCH] Cannot resolve sha2(X'{'36' * 64}')\n== SQL ==", "XX000"),
    ],
    ids=["down", "refused", "overloaded", "memory", "defect"],
)
def test_a_fault_of_the_engine_has_its_class_and_none_of_its_text(behind_relay, relay, code, message, sqlstate):
    def fail(name, request, forward, context):
        return context.abort(code, message) if name == "ExecutePlan" else forward(request)

    relay.change = fail
    with behind_relay.client() as client:
        rows, record = client.observe("SELECT sum(n) FROM demo.nums")
        assert (rows, record["engine"]) == ([(125250,)], "datafusion")
        assert record["reason"].startswith("failed over from spark")
        client.pin("spark")
        assert message[:15] not in client.refusal("SELECT sum(n) FROM demo.nums", sqlstate)
    assert "36363636" not in behind_relay.process.output()


def test_an_answer_that_a_proxy_ends_early_is_an_error_and_is_interrupted(behind_relay, relay):
    def cut(name, request, forward, _):
        for response in forward(request):
            yield response
            if name == "ExecutePlan" and len(response) > 10_000:
                return

    relay.change = cut
    with on_spark(behind_relay) as client:
        client.refusal("SELECT a.n, b.n FROM demo.nums a, demo.nums b", "08006")
    wait_for("an interrupt", lambda: relay.sessions("Interrupt"))


def test_many_batches_and_one_far_beyond_the_default_size_of_a_message(spark):
    rows = spark.rows("SELECT a.n * 500 + b.n FROM demo.nums a, demo.nums b WHERE b.n <= 100 ORDER BY 1")
    assert rows == [(a * 500 + b,) for a in range(1, 501) for b in range(1, 101)]
    assert spark.value("SELECT string_agg(repeat('x', 40000 + n - n), '') FROM demo.nums") == "x" * 20_000_000


def test_constants_stay_text(spark):
    texts = ["${env:HOME}", "${java.home}", "\\", "\\'; SELECT 1 --", "\\u0041\\%\\n", "a\nb''", ":name ?", "`😀`"]
    constants = ", ".join("'{}' || left(n::text, 0)".format(text.replace("'", "''")) for text in texts)
    assert spark.rows(f"SELECT {constants} FROM demo.nums WHERE n = 1") == [tuple(texts)]


def test_a_masks_key_is_in_none_of_sparks_lists(lake, clusters, tmp_path):
    masks = '"lake.shop.customers.email" = "hash", "lake.shop.customers.id" = "hash"'
    config = f'[groups.default]\nguards.mask = {{ {masks} }}\n[users]\nmia = {{ password = "secret" }}\n'
    sql = "SELECT id, email FROM shop.customers ORDER BY id"
    with (
        serve(tmp_path, lake.config() + clusters.config("spark") + DATAFUSION + config) as server,
        server.client(login=Login("mia", "secret"), engine="datafusion") as mia,
    ):
        expected = mia.rows(sql)
        mia.pin("spark")
        assert mia.rows(sql) == expected
        shown = mia.explain(f"VERBOSE {sql}") + mia.refusal("SELECT email::int FROM shop.customers", "22P02")
    shown += json.dumps([clusters.spark_status(path) for path in ("sql?length=1000", "jobs", "stages")])
    assert "sha2" in shown
    assert "redacted" in shown
    key = hashlib.sha256((tmp_path / "icepilot-data/mask.key").read_bytes()).digest()
    for pad in (0x36, 0x5C):
        assert bytes(byte ^ pad for byte in key)[:6].hex() not in shown.lower()


def test_quotients_are_rounded_once_at_every_scale(lake, spark):
    rng, scales = random.Random(1), (0, 2, 16, 24)

    def number(scale):
        digits = rng.randrange(1, 10 ** rng.randint(scale + 1, scale + 12))
        return Decimal(f"{rng.choice('+-')}{digits}e-{scale}")

    columns = {f"s{scale}": [number(scale) for _ in range(200)] for scale in scales}
    # The first is just short of a half at the 17th decimal, and the second's quotient has 22 digits before the point.
    columns["s0"][:2], columns["s2"][:2] = [1, 10**21], [Decimal("20000000000000000.01"), Decimal("0.30")]
    columns["s16"][1] = columns["s24"][1] = 10**10
    lake.write("spark.numbers", pa.table(columns, pa.schema({f"s{n}": pa.decimal128(38, n) for n in scales})))
    pairs = [(a, b) for a in scales for b in scales if a != b]
    for row in spark.rows(f"SELECT *, {', '.join(f's{a} / s{b}' for a, b in pairs)} FROM spark.numbers"):
        values = dict(zip(scales, map(Fraction, row), strict=False))
        for (a, b), got in zip(pairs, row[len(scales) :], strict=True):
            exact, unit = values[a] / values[b], 10 ** max(a, 16)
            assert Fraction(got) * unit == int(exact * unit + Fraction(1 if exact > 0 else -1, 2)), (row, a, b)


def test_a_double_keeps_the_digits_that_postgres_does(lake, spark):
    rng = random.Random(1)
    # Each is the double nearest to a half in the 16th digit, where rounding its shortest text would often be wrong.
    halves = [float(f"{rng.randrange(10**14, 10**15)}5e{rng.randint(-16, 5)}") for _ in range(500)]
    lake.write("spark.doubles", pa.table({"f": [*halves, *(-f for f in halves), 0.0, 0.1, 1e15 + 5, 2.0**-10]}))
    for double, got in spark.rows("SELECT f, f::numeric(38, 16) FROM spark.doubles"):
        assert got == Decimal(f"{double:.14e}")


def test_files_are_not_skipped_by_bounds_that_leave_nan_and_null_out(lake, spark):
    lake.write("spark.bounds", pa.table({"f": [1.0, float("nan")]})).append(pa.table({"f": [-0.0, None]}))
    assert spark.value("SELECT count(*) FROM spark.bounds WHERE f > 5") == 1
    assert spark.value("SELECT count(*) FROM spark.bounds WHERE f >= 0") == 3
    assert str(spark.value("SELECT max(f) FROM spark.bounds")) == "nan"


def test_patterns_mean_what_they_do_outside_java(spark, oracle):
    items = r"""s ~ 'a$', regexp_like(s, '^$', 'n'), s ~ 'a\y', regexp_match(s, '(a)|(b)'),
        regexp_match(s, '(x?)a(\n)?'),
        regexp_replace(s, '(a)', '\11$1\&'), regexp_replace(s, '[^a]', '.', 'g'), s LIKE '\' || s"""
    oracle.check(spark, rf"SELECT {items} FROM (VALUES (E'a\n'), ('aéa'), ('b😀')) t(s)")
    spark.refusal("SELECT email ~ '^(a+)+$' FROM shop.customers", "0A000")


@pytest.mark.full
def test_a_spark_with_a_token_and_other_defaults_is_restarted(lake, tmp_path):
    port, sql = free_port(), r"SELECT (timestamptz '2024-01-01 01:00Z' + n * interval '1 hour')::date::text || '\${a}'"
    sql += " FROM generate_series(1, 1) n"
    settings = {
        "spark.connect.authenticate.token": TOKEN,
        "spark.sql.ansi.enabled": "false",
        "spark.sql.session.timeZone": "America/Los_Angeles",
        "spark.sql.parser.escapedStringLiterals": "true",
    }
    engines = engine_at(f"sc://127.0.0.1:{port}", f'token = "{TOKEN}"')
    engines += engine_at(f"sc://127.0.0.1:{port}", 'token = "wrong"').replace("engines.spark", "engines.stranger")
    with serve(tmp_path, lake.config() + engines + DATAFUSION) as server, server.client() as client:

        def state(name):
            return client.records(f"SELECT * FROM icepilot.engines WHERE name = '{name}'")[0]

        for life in ("first", "second"):
            with running(start_spark(tmp_path / life, port, free_port(), {}, settings)), on_spark(server) as spark:
                wait_for("a probe to find it up", lambda: state("spark")["status"] != "down", seconds=120)
                assert spark.value(sql) == r"2024-01-01\${a}"
                spark.refusal("SELECT 2147483647 + n FROM generate_series(1, 1) n", "22003")
                wait_for("the other's refusal", lambda: "credentials" in (state("stranger")["last_error"] or ""))
            wait_for("a probe to find it down", lambda: state("spark")["status"] == "down", seconds=120)
