"""One lake and one server for every test that needs no config of its own. Tests add their own tables to it."""

import psycopg
import pyarrow as pa
import pytest

from . import shop
from .harness.clients import ENGINES, PROTOCOLS
from .harness.lake import Lake
from .harness.oracle import Oracle
from .harness.server import serve
from .harness.services import new_database, run_minio, run_postgres


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run at the larger sizes")
    parser.addoption("--update-refused", action="store_true", help="rewrite tests/data/refused-*.txt")


@pytest.fixture(scope="session")
def full(request):
    return request.config.getoption("--full")


@pytest.fixture(scope="session")
def lake(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("lake"))
    shop.load(lake)
    required = pa.schema([pa.field("n", pa.int32(), nullable=False)])
    lake.write("demo.nums", pa.table({"n": range(1, 501)}, required))
    return lake


@pytest.fixture(scope="session")
def server(lake, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("server"), lake.config()) as server:
        yield server


@pytest.fixture(scope="session")
def postgres_url():
    """A real PostgreSQL server, as `postgresql://user:password@host:port/database`."""
    with run_postgres() as url:
        yield url


@pytest.fixture
def postgres_database(postgres_url):
    """The URL of an empty database on that server."""
    return new_database(postgres_url)


@pytest.fixture(scope="session")
def oracle(postgres_url):
    """That server with the `shop` tables, to compare answers with."""
    with psycopg.connect(
        new_database(postgres_url), autocommit=True, options="-c TimeZone=UTC -c jit=off"
    ) as connection:
        oracle = Oracle(connection)
        for name, (columns, rows) in shop.TABLES.items():
            oracle.load(f"shop.{name}", columns, rows)
        yield oracle


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with run_minio(tmp_path_factory.mktemp("minio")) as minio:
        yield minio


@pytest.fixture(params=ENGINES)
def engine(request):
    return request.param


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
def client(server):
    """Over the Postgres protocol, routed."""
    with server.client() as client:
        yield client


@pytest.fixture
def pinned(server, engine):
    """Over the Postgres protocol, on each engine in turn."""
    with server.client(engine=engine) as client:
        yield client


@pytest.fixture
def flight(server, engine):
    """Over Flight SQL, on each engine in turn."""
    with server.client("flight", engine) as client:
        yield client
