"""One lake and one server for every test that needs no config of its own. Tests add their own tables to it."""

import psycopg
import pyarrow as pa
import pytest

from . import shop
from .harness.clients import ENGINES, PROTOCOLS
from .harness.deployment import CLUSTERS, run_clusters
from .harness.lake import Lake
from .harness.oracle import Oracle, ask
from .harness.server import serve
from .harness.services import new_database, run_minio, run_postgres
from .harness.wait import wait_for


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run at the larger sizes")
    parser.addoption("--update-refused", action="store_true", help="rewrite tests/data/refused-*.txt")


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "clusters(*names, quick=False): `engine` is also Trino and Spark, or those named; unless `quick`, with --full",
    )


def pytest_generate_tests(metafunc):
    is_given = any("engine" in str(mark.args[0]) for mark in metafunc.definition.iter_markers("parametrize"))
    if "engine" in metafunc.fixturenames and not is_given:
        engines = list(ENGINES)
        if mark := metafunc.definition.get_closest_marker("clusters"):
            marks = [] if mark.kwargs.get("quick") else [pytest.mark.full]
            engines += [pytest.param(name, marks=marks) for name in mark.args or CLUSTERS]
        metafunc.parametrize("engine", engines)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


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


@pytest.fixture(scope="session")
def deployment(tmp_path_factory):
    with run_clusters(tmp_path_factory.mktemp("clusters")) as clusters:
        yield clusters


@pytest.fixture(scope="session")
def cluster_server(lake, deployment, tmp_path_factory):
    """It has all four engines, and is the catalog of Trino and Spark."""
    engines = "".join(f'[engines.{name}]\ntype = "{name}"\n' for name in ENGINES)
    engines += "".join(map(deployment.config, CLUSTERS))
    with (
        serve(tmp_path_factory.mktemp("clustered"), lake.config() + engines) as server,
        deployment.reading_from(server),
    ):
        # For some seconds after it has started, Trino has no worker for its catalogs.
        with server.client(engine="trino") as client:
            wait_for("Trino's worker", lambda: not ask(client.connection, "SELECT min(n) FROM demo.nums").sqlstate)
            wait_for("every engine", lambda: client.value("SELECT every(status = 'up') FROM icepilot.engines"))
        yield server


@pytest.fixture(scope="session")
def clusters(deployment, cluster_server):
    """A real Trino and a real Spark that read `lake`, for a server with a config of its own."""
    return deployment


@pytest.fixture
def host(request, engine):
    """A server that has `engine`."""
    return request.getfixturevalue("cluster_server" if engine in CLUSTERS else "server")


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
def client(server):
    """Over the Postgres protocol, routed."""
    with server.client() as client:
        yield client


@pytest.fixture
def pinned(host, engine):
    """Over the Postgres protocol, on each engine in turn."""
    with host.client(engine=engine) as client:
        yield client


@pytest.fixture
def flight(host, engine):
    """Over Flight SQL, on each engine in turn."""
    with host.client("flight", engine) as client:
        yield client
