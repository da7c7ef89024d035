"""Damaged messages and statements. Each gets an answer or ends its own connection, and none makes the server panic.

The seeds are fixed, so a failure repeats. They name no file and no address, so neither do their mutations.
"""

import random
import re
import socket
import struct
from contextlib import suppress

import pyarrow as pa
import pytest

from .harness.lake import Lake
from .harness.server import serve
from .harness.wire import (
    SSL_REQUEST,
    STARTUP,
    SYNC,
    Wire,
    bind,
    close,
    describe,
    dial,
    execute,
    fields,
    message,
    parse,
    query,
)

STATEMENTS = [
    "SET LOCAL search_path TO 'a', \"b\"; SET TIME ZONE INTERVAL '-01:30' HOUR TO MINUTE; SHOW ALL; RESET ALL",
    "SET lock_timeout = '5s'; SELECT set_config('search_path', '\"a\"\"\", b', true), current_setting('role')",
    "BEGIN ISOLATION LEVEL READ COMMITTED, READ ONLY; SAVEPOINT s; ROLLBACK TO s; RELEASE s; COMMIT",
    "DECLARE c BINARY SCROLL CURSOR WITH HOLD FOR SELECT * FROM f.t; FETCH ABSOLUTE -1 FROM c; MOVE -2 c; CLOSE ALL",
    "PREPARE p (int, text[]) AS SELECT $1, $2[1]; EXECUTE p (1, ARRAY['a']); DEALLOCATE ALL",
    "COPY f.t (n, t) TO STDOUT (FORMAT csv, QUOTE '|', FORCE_QUOTE (t), NULL 'x', HEADER)",
    "COPY f.t FROM STDIN WITH CSV DELIMITER AS ';' FORCE NOT NULL t",
    "INSERT INTO f.t (n, t) VALUES (1, DEFAULT), (2, 'b')",
    "WITH w AS (SELECT 1 AS n) UPDATE f.t AS x SET (n, t) = (w.n, 'a') FROM w WHERE x.n = w.n",
    "MERGE INTO f.t USING (VALUES (1)) s (n) ON t.n = s.n WHEN MATCHED AND true THEN DELETE "
    "WHEN NOT MATCHED THEN DO NOTHING",
    "CREATE TABLE f.u (a numeric(10, 2) NOT NULL DEFAULT 1, s STRUCT<x int, m MAP<text, int>>) "
    "PARTITIONED BY (bucket(4, a))",
    "ALTER TABLE f.none ADD COLUMN IF NOT EXISTS m int; ALTER TABLE f.none WRITE ORDERED BY n DESC NULLS LAST",
    "CREATE TEMP TABLE v AS SELECT 1 AS n; CREATE OR REPLACE VIEW f.w (a) AS SELECT n FROM f.t; DISCARD TEMP",
    "CALL system.rewrite_data_files(table => 'f.none', sort_order => 'n DESC', where => 'n > 1')",
    "EXPLAIN (VERBOSE, COSTS off) SELECT n FROM f.t FOR VERSION AS OF 1 WHERE "
    "t OPERATOR(pg_catalog.~) '^a' COLLATE \"C\"",
    "SELECT sum(n) OVER (ORDER BY t ROWS 1 PRECEDING), -n ^ 2, "
    "t IS DISTINCT FROM E'\\n', '{\"a\": 1}'::jsonb ? 'a' FROM f.t",
    "SELECT '2024-02-29 1:2:3+4'::timestamptz + interval '1 day', '{1,NULL}'::int[], 'f.t'::regclass, U&'\\0041'",
]
ODD_WORDS = ["(", ")", ",", ";", "'", '"', '""', "$$", "/*", "--", "$0", "$99999", "?", "*", "-", ".", "[", "::", "李"]
ODD_WORDS += ["0", "-1", "1e400", "9223372036854775807", "-9223372036854775808", "99999999999999999999", "''", "NULL"]
ODD_BYTES = [b"", b"\0", b"\xff", b"\xff\xff", b"\x7f\xff\xff\xff", b"\x80\0\0\0", b"\xff\xff\xff\xff", b"\0\0\0\0"]
# A type's OID, and a value in the text and the binary format.
VALUES = [
    (23, b"-7", struct.pack("!i", -7)),
    (1700, b"-12.5e3", struct.pack("!6h", 2, 0, 0x4000, 2, 12, 5000)),
    (1082, b"2024-02-29 BC", struct.pack("!i", 9000)),
    (1083, b"23:59:59.5", struct.pack("!q", 10**9)),
    (1184, b"2024-02-29T01:02:03+05:30", struct.pack("!q", 10**15)),
    (1186, b"1 year -2 days 03:04:05", struct.pack("!qii", 1, 2, 3)),
    (2950, b"f79c3e09-677c-4bbd-a479-3f349cb785e7", bytes(16)),
    (17, b"\\x00ff", b"\0\xff"),
    (1007, b'{1,NULL,"3"}', struct.pack("!8i", 1, 1, 23, 2, 1, 4, 7, -1)),
    (1009, b'{"a\\"b",c}', struct.pack("!6i", 1, 0, 25, 1, 1, 2) + b"hi"),
    (3802, b'{"a": [1e3, "\\u00e9"]}', b'\1{"a": null}'),
]
COPIES = [
    ("text", b"1\ta\\n\\x41\n\\N\tb\r\n\\.\n"),
    ("csv", b'1,"a""b\n"\n,\n'),
    ("binary", b"PGCOPY\n\xff\r\n\0" + bytes(8) + struct.pack("!hiii2sh", 2, 4, 7, 2, b"hi", -1)),
]
ABANDON = message(b"f", b"no data\0")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Stopping it fails if it has panicked."""
    lake = Lake(tmp_path_factory.mktemp("fuzzed"))
    lake.write("f.t", pa.table({"n": pa.array([1, 2, 3], pa.int32()), "t": ["a", None, "c"]}))
    config = lake.config() + '[groups.default]\nstatement_timeout = "2s"\n'
    with serve(tmp_path_factory.mktemp("fuzz"), config) as server:
        yield server


@pytest.fixture
def dice(full):
    """One for each case."""
    return map(random.Random, range(20_000 if full else 400))


def damage(die, data):
    for _ in range(die.randint(1, 3)):
        start = die.randint(0, len(data))
        patch = die.choice([*ODD_BYTES, die.randbytes(1), die.randbytes(4), data[die.randint(0, start) : start]])
        data = data[:start] + patch + data[start + die.choice([0, 1, len(patch), len(patch)]) :]
    return data


def garble(die, sql):
    words, others = (re.findall(r"'[^']*'|\w+\s*|.", text) for text in (sql, die.choice(STATEMENTS)))
    for _ in range(die.randint(1, 3)):
        start = die.randint(0, len(words))
        patch = die.choice([[], [die.choice(ODD_WORDS)], [die.choice(others)], words[start : start + 3] * 2])
        words[start : start + die.choice([0, 1, 1, 2, len(words)])] = patch
    return "".join(words)


def answered(wire, data):
    """Returns the SQLSTATEs. `data` ends in a query or a `Sync`."""
    wire.send(data)
    states = []
    for tag, body in iter(wire.receive, None):
        if tag == b"G" and data.startswith(b"Q"):
            wire.send(ABANDON)
        elif tag == b"E":
            assert "ended unexpectedly" not in fields(body)["M"], data
            states.append(fields(body)["C"])
        elif tag == b"Z":
            return states
    return None


@pytest.fixture
def wire(server, client):
    with dial(server.ports["postgres"]) as connection:
        Wire(connection).exchange(STARTUP)
        yield Wire(connection)
    assert client.value("SELECT 1") == 1
    assert "panicked" not in server.process.output()


def test_statements(wire, dice):
    outcomes = set()
    for die in dice:
        answered(wire, query("BEGIN"))
        outcomes.update(answered(wire, query(garble(die, die.choice(STATEMENTS)))) or ["ok"])
        answered(wire, query("ROLLBACK; DISCARD ALL"))
    assert {"ok", "42601"} < outcomes


def test_values(wire, dice):
    outcomes = set()
    for die in dice:
        (oid, *spellings), binary = die.choice(VALUES), die.random() < 0.5
        value = damage(die, spellings[binary])
        data = parse("SELECT $1", oids=[oid]) + bind(values=[value], binary=binary) + execute() + SYNC
        outcomes.update(answered(wire, data) or ["ok"])
    assert {"ok", "22P02", "22P03"} < outcomes


def test_the_data_of_a_copy(wire, dice):
    outcomes = set()
    for die in dice:
        kind, data = die.choice(COPIES)
        answered(wire, query("BEGIN"))
        start = parse(f"COPY f.t FROM STDIN (FORMAT {kind})") + bind() + execute()
        outcomes.update(answered(wire, start + message(b"d", damage(die, data)) + message(b"c") + SYNC) or ["ok"])
        answered(wire, query("ROLLBACK"))
    assert {"ok", "22P04"} < outcomes


def test_messages(wire, dice):
    """Their lengths are true, so the connection lasts."""
    messages = [parse("SELECT $1 FROM f.t", "s", [23]), describe("S", "s"), bind("s", "p", [b"1"]), describe("P", "p")]
    messages += [execute("p", 1), execute("p"), close("P", "p"), close("S", "s"), message(b"H"), message(b"c")]
    outcomes = set()
    for die in dice:
        sent = [*messages]
        place = die.randrange(len(sent))
        sent[place] = message(die.choice([sent[place], die.choice(sent)])[:1], damage(die, sent[place][5:]))
        sent.insert(die.randrange(len(sent)), die.choice(messages))
        outcomes.update(answered(wire, close("S", "s") + b"".join(sent) + SYNC) or ["ok"])
    assert {"ok", "08P01"} < outcomes


def test_whole_connections(server, wire, dice):
    greeting = message(b"", b"\0\3\0\2user\0anyone\0options\0-c search_path=f --jit=on\0_pq_.x\0y\0\0")
    session = SSL_REQUEST + greeting + query("SELECT 1") + parse("SHOW jit") + bind() + execute() + SYNC + message(b"X")
    for die in dice:
        with dial(server.ports["postgres"]) as connection, suppress(ConnectionError):
            connection.sendall(damage(die, session))
            with suppress(OSError):
                connection.shutdown(socket.SHUT_WR)
            while connection.recv(65536):
                pass
    assert answered(wire, query("SELECT 1")) == []
