"""The store's versions, and its backups from and to both kinds."""

import random
import shutil
import sqlite3
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pyarrow as pa
import pytest

from .drifting import RENAMED, Feed
from .harness.api import Api
from .harness.gate import Gate, invoice_contract, write_contracts
from .harness.lake import Lake
from .harness.pipeline import Pipeline, received, receiver, report_run, wait_for_incident
from .harness.process import run
from .harness.replicas import AUDIT_KEY, ROOT, ROOT_USER, store_config
from .harness.server import Login, serve, write_config
from .harness.services import new_database
from .harness.wait import wait_for
from .upkeep import ACT, ASK, fragmented, pending, policy, wait_for_kinds

MIGRATIONS = Path(__file__).parent.parent / "store/src/migrations/sqlite"
VERSION = len(list(MIGRATIONS.iterdir()))
KINDS = ("sqlite", "postgresql")
# They belong to running processes, or to the database.
NOT_BACKED_UP = {"console_sessions", "leases", "messages", "replicas", "schema_version", "sqlite_sequence"}
# Without the same `login_key`, old API keys would not work over Postgres under their user's name.
LOGIN_KEY = 'login_key = "the login key, which is kept apart from backups"\n'
CONFIG = """
[groups]
careful.guards = {{ approval = [{{ on = ["delete"] }}], daily_scan = "1GiB" }}
[users]
bot = {{ password = "secret", group = "careful" }}
[[notifications]]
type = "generic"
url = "{hook}"
"""
POLICIES = policy("lake.*", check_every="300ms") + policy("lake.*.acted", ACT) + policy("lake.*.asked", ASK)
BOT = Login("bot", "secret")


@dataclass
class Store:
    folder: Path
    url: str | None
    rest: str
    """Of the config."""

    @property
    def config(self):
        return store_config(self.url) + self.rest

    @property
    def file(self):
        return self.folder / "icepilot-data/store.db"

    def connect(self):
        return closing(psycopg.connect(self.url, autocommit=True)) if self.url else sqlite(self.file)

    def command(self, *arguments, audit_key=AUDIT_KEY):
        write_config(self.folder, store_config(self.url, audit_key) + self.rest)
        return run(self.folder, *arguments)

    def do(self, *arguments):
        result = self.command(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def create(self):
        with serve(self.folder, self.config):
            pass

    def contents(self):
        with self.connect() as database:
            return contents(database)


def sqlite(path):
    return closing(sqlite3.connect(path, isolation_level=None))


def contents(database):
    """The rows of each table, in a form that is the same for both kinds."""
    listing = "SELECT name FROM sqlite_master WHERE type = 'table'"
    if isinstance(database, psycopg.Connection):
        listing = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"

    def rows(table):
        cursor = database.execute(f"SELECT * FROM {table}")
        names = [column[0] for column in cursor.description]
        plain = ([int(value) if isinstance(value, bool) else value for value in row] for row in cursor.fetchall())
        return sorted((dict(sorted(zip(names, row, strict=True))) for row in plain), key=repr)

    return {table: rows(table) for (table,) in database.execute(listing).fetchall() if table not in NOT_BACKED_UP}


def fill(server, lake, hook):
    """Has the server store one more of each kind of thing, and read it back. Returns the new key."""
    space, api, heard = f"n{uuid.uuid4().hex[:8]}", Api(server, ROOT), len(received(hook))
    acted, asked = fragmented(lake, f"{space}.acted"), fragmented(lake, f"{space}.asked")
    pipeline = Pipeline(lake, f"{space}.spoiled", random.Random(1)).start()
    pipeline.load(nulls=1, is_bad=True)
    key = api.new_key("root", "tables:read", "tables:write")
    api.change({f"guards.{space}": {"max_files": 7}}, comment="naïve ☃")
    Api(server, BOT).refusal(409, "POST", "/sql", {"sql": f"DELETE FROM {acted.name}"})
    Api(server, BOT).rows(f"SELECT sum(amount) FROM {pipeline.name} WHERE id > 5")
    report_run(server, space, "COMPLETE", [f"lake.{acted.name}"], [f"lake.{asked.name}"], key.password)
    with server.client(login=ROOT) as client:
        client.rows(f"CALL system.set_policy('lake.{space}.*', 'max_blast_radius = 3')")
        client.observe(f"CREATE TABLE {space}.made AS SELECT id, 'naïve ☃' AS note FROM {acted.name}")
        wait_for_kinds(client, acted, "compact")
        wait_for("an intent that waits", lambda: pending(client, asked))
        incident = wait_for_incident(client, pipeline.full_name, "suggested")
        wait_for("its notification", lambda: incident["id"] in [it["incident"]["id"] for it in received(hook)[heard:]])
        listing = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'icepilot'"
        for (name,) in client.rows(listing):
            client.rows(f"SELECT * FROM icepilot.{name}")
    assert api.get("/overview")["maintenance"]["operations"] > 0
    assert api.items("/queries", status="ok", user="bot", group="careful", search=space, before=10**9, limit=5)
    assert api.items("/audit", kind="key", user="root", before=10**9, limit=5)
    assert api.get(f"/tables/{pipeline.full_name}")["overlap"]
    assert api.get(f"/incidents/{incident['id']}")["timeline"]
    assert api.post("/config/replay", {"changes": {"groups.careful": {}}, "limit": 3})["queries"]
    for path in ("/approvals", "/config/versions", "/incidents", "/keys"):
        assert api.items(path)
    assert "the store failed" not in server.process.output()
    return key


@pytest.fixture(scope="module")
def hook():
    with receiver() as hook:
        yield hook


@pytest.fixture(scope="module")
def new_store(postgres_url, tmp_path_factory):
    return lambda kind, rest="": Store(
        tmp_path_factory.mktemp(kind), new_database(postgres_url) if kind == "postgresql" else None, rest
    )


@pytest.fixture(scope="module")
def filled(new_store, hook, tmp_path_factory):
    """By kind: a store whose server has stopped, its lake and one of its keys."""
    made = {}
    for kind in KINDS:
        lake = Lake(tmp_path_factory.mktemp("lake"))
        store = new_store(kind, LOGIN_KEY + lake.config() + CONFIG.format(hook=hook.url) + ROOT_USER + POLICIES)
        feed = Feed(invoice_contract(), RENAMED)
        contracts = f'contracts_dir = "{write_contracts(store.folder, feed.contract)}"\n'
        with serve(store.folder, contracts + store.config) as server, server.client(login=ROOT) as client:
            feed.start(Gate(server, ROOT), lake)
            key = fill(server, lake, hook)
            feed.incident(client, "suggested")
        store.do("store", "backup", "backup.db")
        made[kind] = (store, lake, key)
    return made


def assert_it_goes_on(store, lake, key, hook):
    """The old key works, the chain grows from its old end, and no id is given out again."""
    before = store.contents()
    (store.folder / "checkpoints").write_text(store.do("audit", "checkpoint"))
    with serve(store.folder, store.config) as server:
        with server.client(login=key) as client:
            assert client.value("SELECT 1") == 1
        fill(server, lake, hook)
    after = store.contents()
    for table in ("approvals", "audit", "incidents", "incident_steps", "lineage", "operations", "policies", "queries"):
        old, new = ({row["id"] for row in it[table]} for it in (before, after))
        assert min(new - old) > max(old), table
    for table in ("audit", "config_versions", "keys", "queries"):
        assert [row for row in before[table] if row not in after[table]] == [], table
    assert "is whole" in store.do("audit", "verify", "--checkpoint", "checkpoints")


@pytest.mark.parametrize("kind", KINDS)
def test_a_backup_is_one_file_with_every_row_of_every_table(filled, kind):
    store = filled[kind][0]
    rows = store.contents()
    assert [table for table in rows if not rows[table]] == []
    assert [path.name for path in store.folder.glob("backup*")] == ["backup.db"]
    assert AUDIT_KEY.encode() not in (store.folder / "backup.db").read_bytes()
    with sqlite(store.folder / "backup.db") as backup:
        assert (contents(backup), backup.execute("PRAGMA user_version").fetchone()) == (rows, (VERSION,))


@pytest.mark.parametrize("target_kind", KINDS)
@pytest.mark.parametrize("source_kind", KINDS)
def test_a_restored_store_is_the_same_and_goes_on(filled, new_store, hook, source_kind, target_kind):
    source, lake, key = filled[source_kind]
    target = new_store(target_kind, source.rest)
    target.do("store", "restore", source.folder / "backup.db")
    assert target.contents() == source.contents()
    if source_kind != target_kind:
        assert_it_goes_on(target, lake, key, hook)


@pytest.fixture(scope="module")
def version_6(filled, tmp_path_factory):
    """A file in that schema, with as much of a real store as it has columns for."""
    path = tmp_path_factory.mktemp("old") / "store.db"
    with sqlite(path) as old:
        for migration in sorted(MIGRATIONS.iterdir(), key=lambda it: int(it.name.partition("_")[0]))[:6]:
            old.executescript(migration.read_text())
        old.execute("PRAGMA user_version = 6")
        old.execute("ATTACH ? AS new", [str(filled["sqlite"][0].folder / "backup.db")])
        for table in contents(old):
            columns = ", ".join(column[1] for column in old.execute(f"PRAGMA main.table_info({table})"))
            old.execute(f"INSERT INTO main.{table} SELECT {columns} FROM new.{table}")
    return path


@pytest.mark.parametrize("way", ["in place", *KINDS])
def test_a_store_of_version_6_is_migrated_whole(filled, version_6, new_store, hook, way):
    source, lake, key = filled["sqlite"]
    target, original = new_store("sqlite" if way == "in place" else way, source.rest), version_6.read_bytes()
    if way == "in place":
        target.file.parent.mkdir()
        shutil.copy(version_6, target.file)
        target.do("keys", "list")
    else:
        target.do("store", "restore", version_6)
    assert version_6.read_bytes() == original
    migrated = target.contents()
    with sqlite(version_6) as old:
        for table, rows in contents(old).items():
            assert sorted(({name: row[name] for name in rows[0]} for row in migrated[table]), key=repr) == rows, table
    if way == "in place":
        assert_it_goes_on(target, lake, key, hook)


@pytest.mark.parametrize("kind", KINDS)
def test_a_newer_store_is_refused_and_left_as_it_is(new_store, kind):
    store = new_store(kind)
    store.create()
    with store.connect() as database:
        version = "SELECT version FROM schema_version" if store.url else "PRAGMA user_version"
        assert database.execute(version).fetchall() == [(VERSION,)]
        database.execute("UPDATE schema_version SET version = 99" if store.url else "PRAGMA user_version = 99")
        for command in (["serve"], ["keys", "list"], ["store", "backup", "backup.db"]):
            result = store.command(*command)
            assert (result.returncode != 0, "run a newer icepilot" in result.stderr) == (True, True), result.stderr
        assert database.execute(version).fetchall() == [(99,)]


def test_replicas_that_start_together_make_one_store_in_the_current_schema(new_store, tmp_path_factory):
    store = new_store("postgresql")
    with store.connect() as database:
        database.execute("CREATE SCHEMA own")
        url = f"{store.url}?options=-c%20search_path%3Down"
        stores = [Store(tmp_path_factory.mktemp("racer"), url, "") for _ in range(3)]
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(Store.create, stores))
        assert database.execute("SELECT version FROM own.schema_version").fetchall() == [(VERSION,)]
        assert contents(database) == {}
    assert "is whole" in stores[0].do("audit", "verify")


@pytest.mark.parametrize("kind", KINDS)
def test_a_backup_beside_a_busy_server_is_of_one_moment(new_store, tmp_path, kind):
    def work():
        with server.client(login=ROOT) as client:
            while not is_done:
                client.rows("SELECT sum(n) FROM demo.nums WHERE n > 5")
                api.new_key("root", "tables:read")

    lake, is_done = Lake(tmp_path), False
    lake.write("demo.nums", pa.table({"n": range(10)}))
    store = new_store(kind, lake.config() + ROOT_USER)
    with serve(store.folder, store.config) as server, ThreadPoolExecutor() as pool:
        api = Api(server, ROOT)
        worker = pool.submit(work)
        try:
            wait_for("some work", lambda: api.items("/queries", search="demo.nums") or worker.done())
            store.do("store", "backup", tmp_path / "backup.db")
        finally:
            is_done = True
        worker.result()
    restored = new_store("sqlite")
    restored.do("store", "restore", tmp_path / "backup.db")
    rows = restored.contents()
    assert len(rows["keys"]) == sum(row["kind"] == "key" for row in rows["audit"]) > 0
    assert {row["query_id"] for row in rows["filtered_reads"]} == {row["id"] for row in rows["queries"]}
    assert "is whole" in restored.do("audit", "verify")


def test_a_backup_never_overwrites(filled, tmp_path):
    (tmp_path / "taken").write_text("precious")
    result = filled["postgresql"][0].command("store", "backup", tmp_path / "taken")
    assert (result.returncode != 0, "exists" in result.stderr) == (True, True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("taken", "precious")]


@pytest.mark.parametrize("kind", KINDS)
def test_a_restore_that_is_refused_leaves_nothing(filled, new_store, tmp_path, kind):
    backup, store = filled["sqlite"][0].folder / "backup.db", new_store(kind)
    store.create()
    (tmp_path / "text").write_text("no database " * 100)
    with sqlite(shutil.copy(backup, tmp_path / "newer")) as newer:
        newer.execute("PRAGMA user_version = 99")
    with store.connect() as database:
        for table in contents(database):
            database.execute(f"DELETE FROM {table}")
        # The last table to be copied, so all the others have to be taken back.
        database.execute("INSERT INTO spending VALUES ('2000-01-01', 'ana', 1, 1)")
    before = store.contents()
    for path, audit_key, cause in [
        (backup, AUDIT_KEY, "not empty"),
        (backup, "another key, just as long as the right one", "audit key"),
        (tmp_path / "newer", AUDIT_KEY, "run a newer icepilot"),
        (tmp_path / "text", AUDIT_KEY, "text"),
        (tmp_path / "absent", AUDIT_KEY, "absent"),
    ]:
        result = store.command("store", "restore", path, audit_key=audit_key)
        assert (result.returncode != 0, cause in result.stderr) == (True, True), result.stderr
        assert store.contents() == before
    assert not (tmp_path / "absent").exists()


def test_a_server_with_generated_keys_moves_to_postgresql(postgres_database, tmp_path):
    with serve(tmp_path, ROOT_USER) as server:
        key = Api(server, ROOT).new_key("root", "tables:read")
    assert run(tmp_path, "store", "backup", "moving.db").returncode == 0
    secrets = {
        name: (tmp_path / f"icepilot-data/{name}.key").read_text().strip() for name in ("audit", "login", "mask")
    }
    config = store_config(postgres_database, secrets.pop("audit"))
    write_config(tmp_path, config + ROOT_USER)
    result = run(tmp_path, "store", "restore", "moving.db")
    assert result.returncode == 0, result.stderr
    assert "is of a server without `store`" in run(tmp_path, "serve").stderr
    config += "".join(f'{name}_key = "{secret}"\n' for name, secret in secrets.items()) + ROOT_USER
    with serve(tmp_path, config) as server, server.client(login=key) as client:
        assert client.value("SELECT 1") == 1
        assert Api(server, ROOT).post("/audit/verify", {})["records"] > 2


def test_a_shared_store_needs_an_audit_key(postgres_database, tmp_path):
    write_config(tmp_path, f'store = "{postgres_database}"\n')
    result = run(tmp_path, "check")
    assert (result.returncode, "audit_key" in result.stderr) == (3, True)
