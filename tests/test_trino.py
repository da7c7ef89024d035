"""Trino's protocol, and the values that its SQL has to work for. Faults come from a relay before a real Trino."""

import base64
import datetime as dt
import hashlib
import hmac
import json
import random
import select
import struct
import threading
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest

from .harness.clusters import running, start_trino
from .harness.process import run
from .harness.relay import HANG_UP, Response, forward, relay
from .harness.server import Login, serve, write_config
from .harness.services import free_port, installed
from .harness.tls import Authority
from .harness.wait import wait_for
from .shop import UTC

TOTAL = "SELECT sum(n) FROM demo.nums"
ENDLESS = "SELECT a.n, b.n, c.n, d.n FROM demo.nums a, demo.nums b, demo.nums c, demo.nums d"
WRITER = Login("writer", "writer-secret")
NATIVE = f"""
[users.{WRITER.user}]
password = "{WRITER.password}"
group = "native"
[groups.native]
dialect = "trino"
"""


def engine(name, url, **settings):
    settings = {"type": "trino", "url": url, "user": "icepilot"} | settings
    return f"[engines.{name}]\n" + "".join(f"{key} = {json.dumps(str(value))}\n" for key, value in settings.items())


@pytest.fixture(scope="module")
def standing(clusters):
    with relay(forward(clusters.ports.url("trino"))) as standing:
        yield standing


@pytest.fixture(scope="module")
def relayed(lake, clusters, standing, tmp_path_factory):
    config = engine("trino", standing.url, token="bearer-secret") + f'catalogs = {{ lake = "{clusters.catalog}" }}\n'
    config += '[engines.datafusion]\ntype = "datafusion"\nlargest_scan = "1B"\n'
    with serve(tmp_path_factory.mktemp("relayed"), lake.config() + config) as server:
        yield server


@pytest.fixture
def front(standing):
    """The relay, which has seen nothing yet and changes nothing but the made-up token."""

    def without_token(request, send):
        headers = {name: value for name, value in request.headers.items() if name != "authorization"}
        return send(type(request)(request.method, request.target, headers, request.body))

    standing.layers[:] = [without_token]
    standing.seen.clear()
    yield standing
    standing.layers[:] = [without_token]


@pytest.fixture
def client(relayed, front):
    with relayed.client(engine="trino") as client:
        yield client
        front.layers[:] = front.layers[-1:]
        # A success keeps the next test's failures from opening the circuit.
        assert client.value("SELECT count(*) FROM demo.nums") == 500


@pytest.fixture
def direct(cluster_server):
    with cluster_server.client(engine="trino") as client:
        yield client


def on_statements(change):
    """A layer that leaves the probes alone."""
    return lambda request, send: change(request, send) if "/statement" in request.path else send(request)


def statement_requests(front, method):
    return [request for request, _ in front.seen if request.method == method and "/statement" in request.path]


def test_every_request_is_retried_and_no_row_comes_twice(front, client):
    faults, attempts = [Response(502), Response(503), Response(504), Response(429), HANG_UP], {}

    def lose_first_answer(request, send):
        attempts[request.target] = attempts.get(request.target, 0) + 1
        answer = send(request)
        return faults[len(attempts) % len(faults)] if attempts[request.target] == 1 else answer

    front.layers.insert(0, on_statements(lose_first_answer))
    for _ in range(2):
        assert client.rows("SELECT n FROM demo.nums ORDER BY n") == [(n,) for n in range(1, 501)]
    assert {status for _, status in front.seen} >= {0, 429, 502, 503, 504}
    assert {request.headers["authorization"] for request, _ in front.seen} == {"Bearer bearer-secret"}


@pytest.mark.parametrize(
    ("answer", "sqlstate"),
    [
        (Response(503), "08006"),
        (Response(429, headers={"retry-after": "600"}), "53000"),
        (Response(401, b"bearer-secret is wrong"), "08000"),
        (Response(200, b"<html>Sign in</html>"), "08000"),
    ],
)
def test_a_coordinator_that_keeps_refusing_is_down_or_overloaded(relayed, front, client, answer, sqlstate):
    front.layers.insert(0, on_statements(lambda *_: answer))
    assert "bearer-secret" not in client.refusal(TOTAL, sqlstate) + relayed.process.output()


@pytest.mark.parametrize("how", ["link", "redirect"])
def test_credentials_go_to_no_other_origin(front, client, how):
    with relay(lambda _: Response(200)) as elsewhere:
        link = f"{elsewhere.url}/v1/statement/next"
        answer = Response.of({"id": "q", "nextUri": link}) if how == "link" else Response(307, b"", {"location": link})
        front.layers.insert(0, on_statements(lambda *_: answer))
        client.refusal(TOTAL, "08000")
    assert elsewhere.seen == []


@pytest.mark.parametrize(
    ("name", "kind", "sqlstate"),
    [
        ("SERVER_SHUTTING_DOWN", "INTERNAL_ERROR", "57P01"),
        ("REMOTE_HOST_GONE", "INTERNAL_ERROR", "08006"),
        ("QUERY_QUEUE_FULL", "INSUFFICIENT_RESOURCES", "53000"),
        ("CLUSTER_OUT_OF_MEMORY", "INSUFFICIENT_RESOURCES", "53200"),
        ("OUT_OF_SPILL_SPACE", "INTERNAL_ERROR", "53100"),
        ("EXCEEDED_TIME_LIMIT", "INSUFFICIENT_RESOURCES", "0A000"),
        ("ICEBERG_BAD_DATA", "EXTERNAL", "XX000"),
        ("COMPILER_ERROR", "INTERNAL_ERROR", "0A000"),
        ("SYNTAX_ERROR", "USER_ERROR", "XX000"),
    ],
)
def test_a_failure_has_its_sqlstate_and_quotes_nothing(relayed, front, client, name, kind, sqlstate):
    error = {"errorName": name, "errorType": kind, "message": "in SELECT quoted-text"}
    front.layers.insert(0, on_statements(lambda *_: Response.of({"id": "q", "error": error})))
    assert "quoted-text" not in client.refusal(TOTAL, sqlstate) + relayed.process.output()


def test_a_small_result_moves_on_if_trino_fails_after_its_rows(relayed, front):
    gone = Response.of({"id": "q", "error": {"errorName": "REMOTE_HOST_GONE", "errorType": "INTERNAL_ERROR"}})

    def fail_after_rows(request, send):
        if request.path.endswith("/last"):
            return gone
        answer = send(request)
        page = json.loads(answer.body or "{}")
        return Response.of(page | {"nextUri": f"{front.url}/v1/statement/last"}) if "data" in page else answer

    front.layers.insert(0, on_statements(fail_after_rows))
    with relayed.client() as client:
        wait_for("Trino to be up", lambda: client.value("SELECT every(status = 'up') FROM icepilot.engines"))
        rows, record = client.observe("SELECT max(n) FROM demo.nums")
    assert (rows, record["engine"]) == ([(500,)], "datafusion")
    assert "REMOTE_HOST_GONE" in record["reason"]


def test_a_query_is_cancelled_while_it_is_queued(front, client):
    is_polled, is_over = threading.Event(), threading.Event()

    def hold(request, send):
        if request.method == "GET":
            is_polled.set()
            is_over.wait(60)
        return send(request)

    front.layers.insert(0, on_statements(hold))
    canceller = threading.Thread(target=lambda: is_polled.wait(60) and client.connection.cancel_safe())
    canceller.start()
    try:
        client.refusal(ENDLESS, "57014")
        [cancel] = wait_for("a DELETE", lambda: statement_requests(front, "DELETE"))
    finally:
        is_over.set()
        canceller.join()
    assert "/queued/" in cancel.path


def test_a_client_that_stops_reading_holds_trino_back_and_its_leaving_cancels(relayed, clusters, front):
    mark = uuid.uuid4().hex
    with relayed.client(engine="trino") as client:
        client.connection.pgconn.send_query(ENDLESS.replace("SELECT", f"SELECT '{mark}',").encode())

        def listed():
            return next((query for query in clusters.trino_queries() if mark in query["query"]), {})

        def has_stopped_fetching():
            pages = len(statement_requests(front, "GET"))
            return relayed.process.is_idle() and len(statement_requests(front, "GET")) == pages

        wait_for("the first rows", lambda: select.select([client.connection.pgconn.socket], [], [], 0)[0])
        wait_for("the server to wait for its client", has_stopped_fetching)
        assert listed()["state"] in ("RUNNING", "FINISHING")
        assert relayed.process.resident_bytes() < 1 << 30
    wait_for("the cancel", lambda: listed().get("errorCode", {}).get("name") == "USER_CANCELED")


def test_bytes_read_are_trinos_own_count(direct):
    rows, record = direct.observe(TOTAL)
    assert rows == [(125250,)]
    assert 0 < record["bytes_scanned"] < 1 << 20


def test_a_starting_coordinator_is_shown_as_down(lake, tmp_path):
    with (
        relay(lambda _: Response.of({"starting": True})) as starting,
        serve(tmp_path, lake.config() + '[engines.local]\ntype = "datafusion"\n' + engine("t", starting.url)) as server,
        server.client() as client,
    ):
        down = "SELECT * FROM icepilot.engines WHERE name = 't' AND status = 'down'"
        assert "starting up" in str(wait_for("a failed probe", lambda: client.rows(down)))


@pytest.mark.parametrize(
    ("url", "settings", "complaint"),
    [
        ("http://0.0.0.0", {"password": "hush-hush"}, "in clear"),
        ("http://0.0.0.0", {"token": "hush-hush"}, "in clear"),
        ("https://me:hush-hush@127.0.0.1", {}, "credentials"),
        ("https://127.0.0.1", {"token": "hush-hush\n"}, "control character"),
    ],
)
def test_an_unsafe_endpoint_is_refused_at_the_start(lake, tmp_path, url, settings, complaint):
    with relay(lambda _: Response(200)) as listener:
        config = engine("t", f"{url}:{listener.url.rpartition(':')[2]}", **settings)
        ended = run(tmp_path, "serve", "--config", write_config(tmp_path, lake.config() + config))
    assert (ended.returncode != 0, listener.seen) == (True, [])
    assert complaint in ended.stderr
    assert "hush-hush" not in ended.stdout + ended.stderr


@pytest.mark.full
def test_tls_with_a_password_or_a_token(lake, tmp_path):
    authority, port, key = Authority(tmp_path / "tls"), free_port(), b"k" * 32
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins/passwords").symlink_to(installed("trino") / "opt/trino-server/plugin/password-authenticators")
    files = {
        "identity.pem": authority.key_file.read_text() + authority.certificate_file.read_text(),
        "passwords": f"icepilot:1000:00:{hashlib.pbkdf2_hmac('sha1', b'right', bytes(1), 1000).hex()}\n",
        "login.properties": f"password-authenticator.name=file\nfile.password-file={tmp_path}/passwords\n",
        "token.key": base64.b64encode(key).decode(),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    settings = {
        "plugin.dir": f"{tmp_path}/plugins",
        "http-server.https.enabled": "true",
        "http-server.https.port": str(port),
        "http-server.https.keystore.path": f"{tmp_path}/identity.pem",
        "http-server.authentication.type": "PASSWORD,JWT",
        "http-server.authentication.jwt.key-file": f"{tmp_path}/token.key",
        "password-authenticator.config-files": f"{tmp_path}/login.properties",
        "internal-communication.shared-secret": "internal-secret",
    }

    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    claims = encoded(b'{"alg":"HS256"}') + b"." + encoded(b'{"sub":"icepilot"}')
    token = (claims + b"." + encoded(hmac.digest(key, claims, "sha256"))).decode()
    url, trusted = f"https://localhost:{port}", {"ca_file": authority.ca_file}
    config = engine("basic", url, password="right", **trusted) + engine("bearer", url, token=token, **trusted)
    config += engine("wrong", url, password="wrong", **trusted) + engine("untrusting", url, password="right")
    sql = "SELECT sum(n) FROM generate_series(1, 4) n"
    with (
        running(start_trino(tmp_path / "trino", free_port(), {}, settings)),
        serve(tmp_path, lake.config() + config) as server,
    ):
        for name in ("basic", "bearer"):
            with server.client(engine=name) as client:
                assert client.value(sql) == 10
        for name, sqlstate, why in (("wrong", "08000", "credentials"), ("untrusting", "08006", "certificate")):
            with server.client(engine=name) as client:
                assert why in client.refusal(sql, sqlstate)


def test_native_statements_keep_their_types_and_errors(lake, clusters, tmp_path):
    values = {
        "TINYINT '-1'": -1,
        "DECIMAL '12345678901234567890.123456789'": Decimal("12345678901234567890.123456789"),
        "REAL '0.1'": 0.1,
        "-infinity()": float("-inf"),
        "CAST('a\"é' AS char(4))": 'a"é ',
        "X'00ff'": b"\0\xff",
        "TIME '01:02:03.000004'": dt.time(1, 2, 3, 4),
        "TIMESTAMP '2024-07-01 08:00:00.000001 America/New_York'": dt.datetime(2024, 7, 1, 12, 0, 0, 1, UTC),
        "INTERVAL -'1 02:00:00.5' DAY TO SECOND": -dt.timedelta(days=1, hours=2, seconds=0.5),
        "JSON '[1]'": [1],
        "ARRAY[1, NULL]": [1, None],
        "MAP(ARRAY[1], ARRAY['x'])": {"1": "x"},
        "CAST(ROW(1, 'x') AS ROW(a int, b varchar))": {"a": 1, "b": "x"},
        "IPADDRESS '::1'": "::1",
    }
    with (
        serve(tmp_path, lake.config() + clusters.config("trino") + NATIVE) as server,
        server.postgres(WRITER) as connection,
    ):
        assert connection.execute(f"SELECT {', '.join(values)}").fetchall() == [tuple(values.values())]
        with server.client(login=WRITER, cached=True) as client:
            assert "'nope' cannot be resolved" in client.refusal("SELECT nope", "42703")
            client.refusal("SELECT * FROM system.runtime.nope", "42P01")
            client.refusal("USE system.runtime", "0A000")


def test_the_key_of_a_hash_mask_never_reaches_trino(lake, clusters, front, tmp_path):
    config = engine("trino", front.url) + f'catalogs = {{ lake = "{clusters.catalog}" }}\n'
    config += '[engines.datafusion]\ntype = "datafusion"\nlargest_scan = "1B"\n'
    config += '[groups.default]\nguards.mask = { "lake.shop.customers.email" = "hash" }\n'
    sql = "SELECT email FROM shop.customers ORDER BY id"
    with serve(tmp_path, lake.config() + config) as server, server.client() as client:
        routed = client.rows(sql)
        client.pin("datafusion")
        assert routed == client.rows(sql)
    [sent] = statement_requests(front, "POST")
    assert b"sha256" not in sent.body


def test_floats_have_postgres_digits(lake, oracle, direct, full):
    generator, count = random.Random(1), 5000 if full else 300
    doubles = [0.0, -0.0, 5e-324, 2.0**-44, 1e15, 2e23, 0.1, 1234567890123455.0, float("nan"), float("-inf"), None]
    doubles += [generator.uniform(-1, 1) * 10 ** generator.randint(-7, 15) for _ in range(count)]
    doubles += [struct.unpack("d", generator.randbytes(8))[0] for _ in range(count)]
    reals = [1048576.25, 1234565.0, 0.1015625]
    reals += [struct.unpack("f", generator.randbytes(4))[0] for _ in doubles[len(reals) :]]
    lake.write("trino.floats", pa.table({"id": range(len(reals)), "d": doubles, "r": pa.array(reals, pa.float32())}))
    columns = {"id": "bigint", "d": "float8", "r": "real"}
    oracle.load("trino.floats", columns, zip(range(len(reals)), doubles, reals, strict=True))
    oracle.check(direct, "SELECT id, d::text, r::text FROM trino.floats")
    for column in "dr":
        digits = f"SELECT id, {column}::numeric(38, 22)::text FROM trino.floats"
        oracle.check(direct, f"{digits} WHERE abs({column}) BETWEEN 1e-7 AND 9e15")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id, f > 1, f <= 'NaN', f = f, f IN (0, 'NaN'), greatest(f, 1), least(f, 'NaN') FROM shop.edges",
        "SELECT id, rank() OVER (ORDER BY f DESC), sum(f) OVER (ORDER BY id ROWS 1 PRECEDING) FROM shop.edges",
        "SELECT id, born - 800000, (born - 800000)::text, placed_at + qty * interval '1 mon 1 us' "
        "FROM shop.customers JOIN (SELECT customer_id id, placed_at, qty FROM shop.orders) o USING (id)",
        "SELECT placed_at + interval '1000 hours', placed_at - qty * interval '700 hours 1 us' FROM shop.orders",
        "SELECT id, price / 0.300000000000000001, price / 7 * qty, 1 / (price / 3 + 1) FROM shop.orders",
        "SELECT sum(10 / qty) FILTER (WHERE qty <> 0), bit_xor(qty), array_agg(qty ORDER BY id) FROM shop.orders",
        r"SELECT id, regexp_replace(email, '(a)|é', '\1$2\&0'), name ~ '\y李', email LIKE name FROM shop.customers",
        "SELECT count(*), sum(n) FROM shop.customers, generate_series(id, 25000, 2) n",
        "SELECT json_build_object('a', name || E'\\n\\x01\"', 'b', credit)::text FROM shop.customers",
    ],
)
def test_what_trino_means_otherwise_is_mended(oracle, direct, sql):
    oracle.check(direct, sql)


def test_a_query_that_counts_on_a_subquerys_order_is_declined(direct):
    sql = "SELECT string_agg(status, ',') FROM (SELECT status FROM shop.orders ORDER BY id DESC) o"
    assert "order" in direct.refusal(sql, "0A000")
