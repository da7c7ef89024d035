"""The `sql` catalog on SQLite and on a real PostgreSQL, shared with PyIceberg."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pyarrow as pa
import pytest

from .harness.lake import Lake, catalog_config
from .harness.served import Served, commit, update
from .harness.server import serve
from .harness.services import POSTGRES_PASSWORD, free_port
from .harness.wait import wait_for

ROWS = pa.table({"id": [1, 2, 3]})


@pytest.fixture(params=["sqlite", "postgres"])
def uri(request, tmp_path):
    is_sqlite = request.param == "sqlite"
    return f"sqlite:///{tmp_path}/catalog.db" if is_sqlite else request.getfixturevalue("postgres_database")


def config(name, uri, folder):
    return catalog_config(name, {"type": "sql", "uri": uri, "warehouse": f"file://{folder}/{name}", "refresh": "0s"})


def execute(lake, sql):
    with lake.catalog.engine.begin() as connection:
        connection.exec_driver_sql(sql)


def ids(lake, name):
    return sorted(lake.catalog.load_table(name).scan().to_arrow()["id"].to_pylist())


@pytest.mark.parametrize("layout", ["with iceberg_type", "without"])
def test_pyiceberg_and_icepilot_share_a_catalog(uri, tmp_path, layout):
    lake = Lake(tmp_path, uri=uri)
    if layout == "without":
        execute(lake, "ALTER TABLE iceberg_tables DROP COLUMN iceberg_type")
        lake = Lake(tmp_path, uri=uri)
    lake.write("theirs.t", ROWS)
    Lake(tmp_path, "neighbour", uri).write("theirs.hidden", ROWS)
    with serve(tmp_path, lake.config()) as server, server.client() as client:
        client.rows("CREATE SCHEMA ours")
        client.rows("CREATE TABLE ours.t AS SELECT id + 10 AS id FROM theirs.t")
        client.rows("INSERT INTO theirs.t VALUES (4)")
        assert (ids(lake, "ours.t"), ids(lake, "theirs.t")) == ([11, 12, 13], [1, 2, 3, 4])
        lake.catalog.load_table("ours.t").append(ROWS)
        client.rows("ALTER TABLE ours.t RENAME TO u")
        assert lake.catalog.list_tables("ours") == [("ours", "u")]
        assert client.value("SELECT count(*) FROM ours.u") == 6
        client.refusal("SELECT * FROM theirs.hidden", "42P01")

        served = Served(server).pyiceberg()
        served.update_namespace_properties("theirs", updates={"owner": "o'brien; --"})
        served.update_namespace_properties("theirs", updates={"owner": "o'neill; --"})
        assert lake.catalog.load_namespace_properties("theirs")["owner"] == "o'neill; --"
        client.refusal("DROP SCHEMA ours", "2BP01")
        client.rows("DROP TABLE ours.u")
        client.rows("DROP SCHEMA ours")
        assert lake.catalog.list_namespaces() == [("theirs",)]


def test_an_empty_database_is_set_up_for_pyiceberg_too(uri, tmp_path):
    with serve(tmp_path, config("lake", uri, tmp_path)) as server, server.client() as client:
        client.rows("CREATE SCHEMA s")
        client.rows("CREATE TABLE s.t AS SELECT 1 AS id")
    assert ids(Lake(tmp_path, uri=uri), "s.t") == [1]


def test_the_views_of_other_programs_are_left_alone(uri, tmp_path):
    lake = Lake(tmp_path, uri=uri)
    execute(lake, "INSERT INTO iceberg_tables VALUES ('lake', 's', 'v', 'file:///view.json', NULL, 'VIEW')")
    with serve(tmp_path, lake.config()) as server:
        served = Served(server)
        assert served.call("GET", "namespaces/s/tables")["identifiers"] == []
        served.refusal(404, "DELETE", "namespaces/s/tables/v")
        served.refusal(409, "DELETE", "namespaces/s")


def test_two_servers_lose_none_of_each_others_commits(uri, tmp_path):
    lake = Lake(tmp_path, uri=uri)
    for name in ("a", "b"):
        lake.create(f"s.{name}", ROWS.schema)
        (tmp_path / name).mkdir()

    def write(server, order):
        for number in range(8):
            setting = commit(update("set-properties", updates={f"{order}{number}": ""}))
            changes = [{"identifier": {"namespace": ["s"], "name": name}} | setting for name in order]
            Served(server).call("POST", "transactions/commit", {"table-changes": changes})

    shared = lake.config()
    with serve(tmp_path / "a", shared) as one, serve(tmp_path / "b", shared) as two, ThreadPoolExecutor(2) as pool:
        list(pool.map(write, (one, two), ("ab", "ba")))
    assert [len(lake.catalog.load_table(f"s.{name}").properties) for name in "ab"] == [16, 16]


def test_a_role_that_may_only_read_can_query(postgres_database, tmp_path):
    lake = Lake(tmp_path, uri=postgres_database)
    lake.write("s.t", ROWS)
    execute(lake, "CREATE ROLE onlooker LOGIN PASSWORD 'looking'")
    execute(lake, "GRANT SELECT ON ALL TABLES IN SCHEMA public TO onlooker")
    uri = f"postgresql://onlooker:looking@{postgres_database.partition('@')[2]}"
    files = set(tmp_path.glob("lake/**/*.*"))
    with serve(tmp_path, config("lake", uri, tmp_path)) as server, server.client() as client:
        assert client.value("SELECT count(*) FROM s.t") == 3
        with pytest.raises(psycopg.Error, match="permission denied"):
            client.rows("INSERT INTO s.t VALUES (4)")
    assert set(tmp_path.glob("lake/**/*.*")) == files


def test_a_catalog_that_is_down_or_corrupt_fails_alone(postgres_database, tmp_path):
    lake = Lake(tmp_path, uri=postgres_database)
    lake.write("s.t", ROWS)
    (tmp_path / "notes.db").write_text("some text " * 100)
    broken = {
        "down": (f"postgresql://user:hush@127.0.0.1:{free_port()}/db", "refused"),
        "denied": (postgres_database.replace(POSTGRES_PASSWORD, "hush"), "password authentication failed"),
        "corrupt": (f"sqlite:///{tmp_path}/notes.db", "notes.db: file is not a database"),
    }
    configs = "".join(config(name, uri, tmp_path) for name, (uri, _) in broken.items())
    with serve(tmp_path, lake.config() + configs) as server, server.client() as client:
        for name, (_, cause) in broken.items():
            with pytest.raises(psycopg.Error, match=f'catalog "{name}" is unavailable'):
                client.rows(f"SELECT * FROM {name}.s.t")
            message = Served(server).refusal(503, "GET", f"{name}/namespaces")
            assert cause in message
            assert "hush" not in message + server.process.output()
        assert client.value("SELECT count(*) FROM s.t") == 3

        others = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        execute(lake, f"SELECT pg_terminate_backend(pid, 5000) FROM ({others}) AS others")
        assert client.value("SELECT count(*) FROM s.t") == 3


def test_a_catalog_that_hangs_stalls_no_other(postgres_database, tmp_path, full):
    lake, slow = Lake(tmp_path), Lake(tmp_path, "slow", postgres_database)
    lake.write("s.t", ROWS)
    slow.write("s.t", ROWS)
    with serve(tmp_path, lake.config() + slow.config()) as server, server.client() as client:
        with psycopg.connect(postgres_database) as blocker, ThreadPoolExecutor(1) as pool:
            blocker.execute("LOCK TABLE iceberg_tables")
            stalled = pool.submit(Served(server).send, "GET", "slow/namespaces/s/tables/t")
            wait_for("a read to stall", lambda: blocker.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone())
            client.rows("INSERT INTO s.t VALUES (4)")
            assert client.value("SELECT count(*) FROM s.t") == 4
            assert not stalled.done()
            if full:
                assert "did not answer" in stalled.result().json()["error"]["message"]
            blocker.rollback()
        assert client.value("SELECT count(*) FROM slow.s.t") == 3


@contextmanager
def losing_commit_replies(uri):
    """A relay to PostgreSQL that passes each COMMIT on, and hangs up in place of its reply. Yields its URI."""
    target = urlsplit(uri)

    def relay(source, sink, committed, is_request):
        with suppress(OSError), source:
            while (data := source.recv(65536)) and (is_request or not committed.is_set()):
                if is_request and b"COMMIT\0" in data:
                    committed.set()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def accept(listener):
        with suppress(OSError):
            while True:
                near, _ = listener.accept()
                far, committed = socket.create_connection((target.hostname, target.port)), threading.Event()
                for arguments in [(near, far, committed, True), (far, near, committed, False)]:
                    threading.Thread(target=relay, args=arguments, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, args=(listener,), daemon=True).start()
        yield uri.replace(f":{target.port}/", f":{listener.getsockname()[1]}/")
        listener.shutdown(socket.SHUT_RDWR)


def test_nothing_is_deleted_when_the_reply_to_a_commit_is_lost(postgres_database, tmp_path):
    lake = Lake(tmp_path, uri=postgres_database)
    table = lake.write("s.t", ROWS)
    with losing_commit_replies(postgres_database) as uri, serve(tmp_path, config("lake", uri, tmp_path)) as server:
        setting = commit(update("set-properties", updates={"k": "v"}))
        assert "CommitStateUnknownException" in Served(server).refusal(500, "POST", "namespaces/s/tables/t", setting)
        assert table.refresh().properties == {"k": "v"}
        with server.client() as client:
            client.rows("INSERT INTO s.t VALUES (4)")
    assert ids(lake, "s.t") == [1, 2, 3, 4]
    assert len(list(Path(table.location().removeprefix("file://")).glob("metadata/*.json"))) == 4
