"""Random writes, deletes, evolutions and compactions leave a table as they leave a simple model of it.

A failure shows the steps that led to it, and its seed repeats them.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import deepcopy
from random import Random
from threading import Event

import pyarrow as pa
import pytest
from psycopg.errors import SerializationFailure
from pyiceberg.manifest import DataFileContent
from pyiceberg.transforms import VoidTransform

from .harness.clients import ENGINES
from .harness.spec_table import SpecTable
from .model import KINDS, Model, comparable

MODES = ("merge-on-read", "copy-on-write")


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(120 if metafunc.config.getoption("--full") else 6))


def test_a_table_agrees_with_its_model(lake, server, full, seed):
    with server.client() as client, server.client(engine=ENGINES[0]) as one, server.client(engine=ENGINES[1]) as other:
        history = History(lake, client, (one, other), seed)
        for _ in range(40 if full else 15):
            history.step()
            history.check()


@pytest.mark.parametrize("number", range(1000, 1006))
def test_writes_that_race_compactions_lose_and_resurrect_nothing(lake, server, full, number):
    done = Event()

    def compact_until_done(name):
        with server.client() as client:
            while not done.wait(0.05):
                with suppress(SerializationFailure):
                    client.rows(f"CALL system.rewrite_data_files('{name}', options => map('rewrite-all', 'true'))")

    with server.client() as client, ThreadPoolExecutor() as pool:
        history = History(lake, client, (client, client), number)
        history.repartition()
        compactions = pool.submit(compact_until_done, history.model.name)
        try:
            for _ in range(60 if full else 8):
                before = deepcopy(history.model)
                try:
                    history.write()
                except SerializationFailure:
                    history.model = before
                assert history.read(client) == history.model.records()
        finally:
            done.set()
        compactions.result()
        assert history.read(client) == history.model.records()


class History:
    def __init__(self, lake, client, readers, seed):
        self.lake, self.client, self.readers, self.random = lake, client, readers, Random(seed)
        self.model = Model(f"model.seed_{seed}", {f"c{n}": kind for n, kind in enumerate(self.random.sample(KINDS, 4))})
        self.foreign = SpecTable(lake, self.model.name)
        self.snapshots, self.row_ids = {}, set()
        for each in (client, *readers):  # As in PostgreSQL, a prepared `SELECT *` fails once the columns change.
            each.connection.prepare_threshold = None

        version, mode = seed % 3 + 1, MODES[seed // 3 % 2]
        properties = {"format-version": version}
        if version > 1:
            properties |= {f"write.{command}.mode": mode for command in ("delete", "update", "merge")}
        columns = ", ".join(f"{name} {kind.sql}" for name, kind in self.model.columns.items())
        settings = ", ".join(f"'{key}' = '{value}'" for key, value in properties.items())
        self.run("CREATE SCHEMA IF NOT EXISTS model")
        self.run(f"CREATE TABLE {self.model.name} (id bigint NOT NULL, {columns}) WITH ({settings})")
        self.run(*self.model.insert(self.random))
        self.check()

    def step(self):
        weights = {
            self.write: 12,
            self.transact: 3,
            self.evolve: 5,
            self.repartition: 3,
            self.append_with_pyiceberg: 2,
            self.delete_by_equality: 2,
            self.compact: 3,
            self.truncate: 0.3,
            self.upgrade: 0.3,
        }
        [action] = self.random.choices(list(weights), list(weights.values()))
        action()

    def run(self, sql, rows=None):
        print(f"{sql};")
        reported = self.client.connection.execute(sql).rowcount
        assert rows is None or reported == rows

    def alter(self, change):
        if change:
            self.run(f"ALTER TABLE {self.model.name} {change}")

    def table(self):
        return self.lake.catalog.load_table(self.model.name)

    def version(self):
        return self.foreign.metadata()["format-version"]

    def write(self):
        model = self.model
        statement = self.random.choice([model.insert, model.insert, model.update, model.delete, model.merge])
        self.run(*statement(self.random))

    def truncate(self):
        self.model.rows.clear()
        self.run(f"TRUNCATE {self.model.name}")

    def transact(self):
        before = deepcopy(self.model)
        self.run("BEGIN")
        for _ in range(self.random.randint(1, 4)):
            (self.truncate if self.random.random() < 0.05 else self.write)()
            assert self.read(self.client) == self.model.records()
        assert self.read(self.random.choice(self.readers)) == before.records()
        if self.random.random() < 0.7:
            self.run("COMMIT")
        else:
            self.run("ROLLBACK")
            self.model = before

    def evolve(self):
        model, random, table = self.model, self.random, self.table()
        sorted_on = [table.schema().find_column_name(key.source_id) for key in table.sort_order().fields]
        # Format version 1 keeps a dropped partition field, and so its column.
        once_partitioned_on = [table.schema().find_column_name(field.source_id) for field in table.spec().fields]
        changes = [
            lambda: model.add_column(random, with_default=self.version() == 3),
            lambda: model.drop_column(random, kept=sorted_on + once_partitioned_on),
            lambda: model.rename_column(random),
            lambda: model.promote_column(random),
        ]
        self.alter(random.choice(changes)())

    def repartition(self):
        self.alter(self.model.repartition(self.random))

    def upgrade(self):
        self.alter(f"SET ('format-version' = '{min(self.version() + 1, 3)}')")

    def compact(self):
        options = self.random.choice(
            ["'rewrite-all', 'true'", "'min-input-files', '2'", "'delete-file-threshold', '1'"]
        )
        arguments = [f"'{self.model.name}'", f"options => map({options})"]
        if self.random.random() < 0.3:
            column = self.random.choice(["id", *(name for name, kind in self.model.columns.items() if kind.is_key)])
            arguments.append(f"sort_order => '{column} DESC'")
        if self.random.random() < 0.4:
            arguments.append(f"where => 'id > {self.random.randrange(self.model.next_id)}'")
        self.run(f"CALL system.rewrite_data_files({', '.join(arguments)})")

    def append_with_pyiceberg(self):
        table = self.table()
        # PyIceberg writes no format version 3, and no void partition field of a required column.
        voids = [field for field in table.spec().fields_by_source_id(1) if field.transform == VoidTransform()]
        if table.format_version < 3 and not voids:
            rows = self.model.add_rows(self.random)
            print(f"-- PyIceberg appends {rows}")
            table.append(pa.Table.from_pylist(rows, table.schema().as_arrow()))

    def delete_by_equality(self):
        """Under the table's first spec, which has no fields, so that it reaches every partition."""
        columns = [name for name, kind in self.model.columns.items() if kind.is_key]
        if columns and self.version() > 1:
            columns = self.random.sample(columns, self.random.randint(1, min(len(columns), 2)))
            keys = [{name: self.model.draw(self.random, name) for name in columns} for _ in columns]
            print(f"-- another writer deletes {keys}")
            self.foreign.commit(self.foreign.equality_deletes(keys, spec_id=0))
            self.model.remove_rows(lambda _, row: {name: row.values[name] for name in columns} in keys)

    def read(self, client, clause=""):
        return comparable(client.records(f"SELECT * FROM {self.model.name} {clause}"))

    def check(self):
        table, expected = self.table(), self.model.records()
        self.snapshots.setdefault(table.metadata.current_snapshot_id, expected)
        past = self.random.choice(list(self.snapshots))
        where, condition = self.model.condition(self.random)
        for engine, reader in zip(ENGINES, self.readers, strict=True):
            assert self.read(reader) == expected, engine
            assert self.read(reader, f"WHERE {where}") == self.model.records(condition), (engine, where)
            assert self.read(reader, f"FOR VERSION AS OF {past}") == self.snapshots[past], (engine, past)
            assert reader.value(f"SELECT count(*) FROM {self.model.name}") == len(expected), engine
        entries = (
            entry
            for each in table.current_snapshot().manifests(table.io)
            for entry in each.fetch_manifest_entry(table.io)
        )
        if all(entry.data_file.content != DataFileContent.EQUALITY_DELETES for entry in entries):
            assert comparable(table.scan().to_arrow().to_pylist()) == expected, "PyIceberg"
        if table.format_version == 3:
            self.check_lineage(table)
        for row in self.model.rows.values():
            row.is_changed = False

    def check_lineage(self, table):
        query = f"SELECT id, _row_id, _last_updated_sequence_number FROM {self.model.name} ORDER BY id"
        first, second = (reader.rows(query) for reader in self.readers)
        assert first == second
        if table.current_snapshot().first_row_id is None:  # Upgraded, and not written to since.
            assert all(row_id is None for _, row_id, _ in first)
            return
        for key, row_id, last_updated in first:
            row = self.model.rows[key]
            if row.row_id is None:
                assert row_id not in self.row_ids, f"row {key} has the id of another"
                assert 0 <= row_id < table.metadata.next_row_id
            else:
                assert row_id == row.row_id, f"row {key} lost its id"
            if row.is_changed:
                assert last_updated == table.current_snapshot().sequence_number, f"row {key} was just written"
            elif row.last_updated is not None:
                assert last_updated == row.last_updated, f"row {key} was not written"
            row.row_id, row.last_updated = row_id, last_updated
            self.row_ids.add(row_id)
