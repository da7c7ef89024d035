"""TLS on the Postgres listener."""

import asyncio
import ssl
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import psycopg
import pytest

from .harness.server import Login, serve
from .harness.tls import Authority
from .harness.wait import wait_for
from .harness.wire import GSS_REQUEST, SSL_REQUEST, STARTUP, Wire, dial, fields

ANA = Login("ana", "secret")
ENDLESS = "SELECT count(*) FROM demo.nums a, demo.nums b, demo.nums c, demo.nums d WHERE a.n + b.n + c.n + d.n < 0"


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def secured(lake, authority, tmp_path_factory):
    config = lake.config() + authority.config(required=True) + '[users]\nana = { password = "secret" }\n'
    with serve(tmp_path_factory.mktemp("secured"), config) as server:
        yield server


@pytest.fixture
def connect(secured, authority):
    verified = {"sslmode": "verify-full", "sslrootcert": str(authority.ca_file), "autocommit": True}
    return lambda **options: psycopg.connect(secured.dsn(ANA), **verified | options)


@pytest.mark.parametrize("negotiation", ["postgres", "direct"])
def test_rows_come_through_tls(connect, negotiation):
    with connect(sslnegotiation=negotiation) as connection:
        assert connection.pgconn.ssl_in_use
        rows = connection.execute("SELECT a.n, %s FROM demo.nums a, demo.nums b WHERE b.n <= 20", ["x" * 500])
        assert len(rows.fetchall()) == 10_000


def test_asyncpg(secured, authority):
    async def ask():
        connection = await asyncpg.connect(secured.dsn(ANA), ssl=ssl.create_default_context(cafile=authority.ca_file))
        answer = await connection.fetchval("SELECT 42")
        await connection.close()
        return answer

    assert asyncio.run(ask()) == 42


def test_a_client_in_the_clear_is_refused_before_its_password(secured):
    with dial(secured.ports["postgres"]) as connection:
        connection.sendall(STARTUP)
        tag, body = Wire(connection).receive()
    assert (tag, fields(body)["C"], fields(body)["M"]) == (b"E", "28000", "this server requires TLS")


def test_tls_that_is_not_required_is_the_clients_choice(lake, authority, tmp_path):
    with serve(tmp_path, lake.config() + authority.config()) as server:
        for mode in ("disable", "require"):
            with psycopg.connect(server.dsn(), sslmode=mode) as connection:
                assert connection.pgconn.ssl_in_use == (mode == "require")
                assert connection.execute("SELECT 1").fetchall() == [(1,)]


def test_a_server_without_a_certificate_says_so(server):
    with pytest.raises(psycopg.OperationalError, match="does not support SSL"):
        psycopg.connect(server.dsn(), sslmode="require")


def test_gss_is_declined_and_tls_can_follow(secured, authority):
    with dial(secured.ports["postgres"]) as connection:
        for request, answer in [(GSS_REQUEST, b"N"), (SSL_REQUEST, b"S")]:
            connection.sendall(request)
            assert connection.recv(1) == answer
        context = ssl.create_default_context(cafile=authority.ca_file)
        with context.wrap_socket(connection, server_hostname="localhost") as encrypted:
            encrypted.sendall(STARTUP)
            assert b"SCRAM-SHA-256" in encrypted.recv(100)


def test_nothing_sent_in_the_clear_is_carried_into_tls(secured, authority):
    def read_in_tls(connection):
        assert connection.recv(1) == b"S"
        context = ssl.create_default_context(cafile=authority.ca_file)
        with context.wrap_socket(connection, server_hostname="localhost") as encrypted:
            encrypted.read(1)

    with dial(secured.ports["postgres"]) as connection:
        connection.sendall(SSL_REQUEST + STARTUP)
        with pytest.raises((ssl.SSLError, ConnectionError)):
            read_in_tls(connection)


def test_direct_tls_needs_its_protocol_named(secured, authority):
    context = ssl.create_default_context(cafile=authority.ca_file)
    with dial(secured.ports["postgres"]) as plain, context.wrap_socket(plain, server_hostname="localhost") as encrypted:
        assert encrypted.recv(1) == b""


@pytest.mark.parametrize("cancel", ["cancel_safe", "cancel"], ids=["through TLS", "in the clear"])
def test_a_query_is_cancelled(secured, connect, cancel):
    with connect() as connection, ThreadPoolExecutor() as pool:
        running = pool.submit(connection.execute, ENDLESS)
        wait_for("the cancel", lambda: getattr(connection, cancel)() or running.done())
        assert isinstance(running.exception(), psycopg.errors.QueryCanceled)
