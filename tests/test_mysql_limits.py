"""Past a limit of the MySQL listener comes a clear refusal, and no damaged input makes the server panic."""

import random
import re
import socket
import struct
from contextlib import ExitStack, suppress

import pymysql
import pytest

from .harness.mysql_wire import END, OK, MysqlWire, error_number, packet, response
from .harness.server import serve
from .harness.wait import wait_for
from .test_fuzz import ODD_WORDS, damage
from .test_limits import SMALL, WIDE
from .test_mysql import refusal, rows
from .test_mysql_sql import SECTIONS

QUERY, FIELD_LIST, EXECUTE, LONG_DATA, CLOSE, FETCH = (bytes([code]) for code in (3, 4, 0x17, 0x18, 0x19, 0x1C))
PLAINLY, WITH_CURSOR = b"\0\1\0\0\0", b"\1\1\0\0\0"
# No such command exists, so its answer marks the end of the answers before it.
MARK, MARK_ANSWER = packet(b"\x7e"), b"command 126 is not supported"
# A type's code, and a value of it.
PARAMETERS = [
    (1, b"\xf9"),
    (8, struct.pack("<q", 2**40)),
    (5, struct.pack("<d", 0.5)),
    (246, b"\x05-12.5"),
    (10, struct.pack("<BHBB", 4, 2024, 2, 29)),
    (12, struct.pack("<BHBBBBBI", 11, 2024, 2, 29, 1, 2, 3, 4)),
    (11, struct.pack("<BBIBBBI", 12, 1, 2, 3, 4, 5, 6)),
    (253, b"\x03abc"),
]


@pytest.fixture(scope="module")
def small(lake, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("small"), lake.config() + SMALL) as server:
        yield server


@pytest.fixture(scope="module")
def fuzzed(lake, tmp_path_factory):
    """Stopping it fails if it has panicked."""
    config = lake.config() + '[groups.default]\nstatement_timeout = "2s"\nguards = { read_only = true }\n'
    with serve(tmp_path_factory.mktemp("fuzzed"), config) as server:
        yield server


@pytest.fixture
def wire(small):
    with MysqlWire(small.ports["mysql"]) as wire:
        yield wire.log_in()


@pytest.fixture
def dice(full):
    """One for each case."""
    return map(random.Random, range(10_000 if full else 400))


def test_statement_and_message_size(small, wire):
    with small.mysql() as connection:
        assert rows(connection, "SELECT 1, @@max_allowed_packet".ljust(10240)) == [(1, 102400)]
        assert refusal(connection, "SELECT 1".ljust(10241)) == 1153
        assert rows(connection, "SELECT 1") == [(1,)]
    wire.socket.sendall(packet(bytes(102401))[:10])
    assert wire.farewell() == 1153


def test_parameters_and_statements(wire):
    assert error_number(wire.ask(b"\x16SELECT ?, ?, ?, ?")) == 1390
    ids = [wire.prepare("SELECT ?, ?, ?") for _ in range(5)]
    assert error_number(wire.ask(b"\x16SELECT 1")) == 1461
    wire.socket.sendall(packet(CLOSE + ids[0]))
    assert error_number(wire.ask(EXECUTE + ids[0] + PLAINLY)) == 1243
    assert wire.prepare("SELECT 1") not in ids


def test_data_that_is_sent_ahead(wire):
    statement = wire.prepare("SELECT LENGTH(?)")
    piece, run = packet(LONG_DATA + statement + b"\0\0" + b"x" * 50_000), EXECUTE + statement + PLAINLY + b"\0\1\xfd\0"
    wire.socket.sendall(piece * 3)
    assert error_number(wire.ask(run)) == 1153
    wire.socket.sendall(piece * 2)
    assert wire.ask(run) == b"\1"
    assert wire.until_end()
    assert wire.until_end()[0] == b"\0\0" + struct.pack("<i", 100_000)


def test_cursors(wire):
    ids = [wire.prepare("SELECT n FROM demo.nums ORDER BY n") for _ in range(3)]
    for statement in ids[:2]:
        assert wire.ask(EXECUTE + statement + WITH_CURSOR) == b"\1"
        assert wire.until_end()
    assert error_number(wire.ask(EXECUTE + ids[2] + WITH_CURSOR)) == 1226
    for count, expected in [(2, range(1, 3)), (1000, range(3, 501))]:
        wire.socket.sendall(packet(FETCH + ids[0] + struct.pack("<I", count)))
        assert wire.until_end()[:-1] == [b"\0\0" + struct.pack("<i", n) for n in expected]
    assert wire.ask(EXECUTE + ids[2] + WITH_CURSOR) == b"\1"


def test_what_the_command_line_asks(wire):
    assert wire.ask(b"\2demo")[0] == OK
    assert b"\4nums\1n" in wire.ask(FIELD_LIST + b"nums\0")
    assert wire.receive()[0] == END
    assert wire.ask(b"\x09").startswith(b"Uptime: ")


def test_connections(small):
    def connect():
        with suppress(pymysql.OperationalError):
            return small.mysql()

    with ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(wait_for("a seat", connect))
        with pytest.raises(pymysql.OperationalError, match=r"1040.*too many connections"):
            small.mysql()
    wait_for("a seat", connect).close()


def test_time_to_log_in_and_idle_time(tmp_path):
    with (
        serve(tmp_path, '[limits]\nlogin_timeout = "2s"\nidle_timeout = "3s"\n') as server,
        MysqlWire(server.ports["mysql"]) as silent,
        MysqlWire(server.ports["mysql"]) as idle,
    ):
        idle.log_in()
        silent.receive()
        assert (silent.farewell(), idle.farewell()) == (1159, 4031)


def test_a_session_can_ask_for_less_idle_time(server):
    with MysqlWire(server.ports["mysql"]) as wire:
        assert wire.log_in().ask(QUERY + b"SET wait_timeout = 1")[0] == OK
        assert wire.farewell() == 4031


def test_a_stalled_reader_holds_its_query_back(small):
    with MysqlWire(small.ports["mysql"]) as wire:
        before = small.process.resident_bytes()
        assert wire.log_in().ask(QUERY + WIDE.encode()) == b"\2"
        wait_for("the server to wait", small.process.is_idle)
        # The whole result is over 25 GB.
        assert small.process.resident_bytes() - before < 300 * 2**20
    wait_for("the query to end", lambda: small.metric("icepilot_queries_running") == 0)


def test_long_lists_and_chains_work(server):
    listed, chained = ", ".join(map(str, range(2, 200_002, 2))), " OR ".join(f"n = {2 * n}" for n in range(1000))
    with server.mysql(database="demo") as connection:
        for condition in (f"n IN ({listed})", chained):
            assert rows(connection, f"SELECT count(*) FROM nums WHERE {condition}") == [(250,)]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        *[("(", ")"), ("- ", ""), ("!", ""), ("~", ""), ("BINARY ", ""), ("NOT ", ""), ("(SELECT ", ")")],
        *[("", " + n"), ("", " DIV n"), ("", " XOR n"), ("", " <=> n"), ("n / (", ")"), ("INTERVAL ", " DAY")],
        *[("SUBSTRING(", ", n)"), ("CAST(", " AS SIGNED)"), ("IF(n, n, ", ")"), ("CONVERT(", ", CHAR")],
    ],
)
@pytest.mark.parametrize("depth", [45, 390, 20_000])
def test_depth_is_answered_or_refused(fuzzed, before, after, depth):
    with fuzzed.mysql() as connection:
        number = None
        try:
            rows(connection, f"SELECT {before * depth}n{after * depth} FROM demo.nums LIMIT 1")
        except pymysql.MySQLError as error:
            number = error.args[0]
        assert number in (None, 1064, 1436, 3024)
        assert rows(connection, "SELECT 1") == [(1,)]


def test_variables_are_bounded(server):
    with server.mysql() as connection:
        assert refusal(connection, f"SET {', '.join(f'@v{n} = 1' for n in range(1001))}") == 1226
        assert refusal(connection, f"SET @v0 = '{'x' * 2**20}'") == 1226


def answers(wire, data):
    """The numbers of the errors, or `None` if the server has closed the connection."""
    numbers = []
    with suppress(ConnectionError):
        wire.socket.sendall(data + MARK)
        while not (message := wire.receive()).endswith(MARK_ANSWER):
            assert b"ended unexpectedly" not in message, data
            numbers += [error_number(message)] if message.startswith(b"\xff") else []
        return numbers


def test_damaged_statements(fuzzed, dice):
    statements = [sql for section in SECTIONS.values() for sql in section]
    odd, outcomes = [*ODD_WORDS, "`", "\\", "@", "@@", "#", "/*!", "*/", "0x", "X'", "1e", "!", "é"], set()
    with MysqlWire(fuzzed.ports["mysql"]) as wire:
        assert wire.log_in().ask(b"\2shop")[0] == OK
        for die in dice:
            words, others = (re.findall(r"'[^']*'|\w+\s*|.", die.choice(statements)) for _ in range(2))
            for _ in range(die.randint(1, 2)):
                start = die.randint(0, len(words))
                words[start : start + die.randint(0, 2)] = die.choice([[], [die.choice(odd)], [die.choice(others)]])
            outcomes.update(answers(wire, packet(QUERY + "".join(words).encode()) + packet(b"\x1f")) or ["ok"])
    assert {"ok", 1054, 1064} < outcomes


def test_damaged_commands(fuzzed, dice):
    outcomes = set()
    for die in dice:
        with MysqlWire(fuzzed.ports["mysql"]) as wire:
            statement = wire.log_in().prepare(die.choice(["SELECT ?", "SELECT ? + 1", "SELECT DATE(?)"]))
            code, value = die.choice(PARAMETERS)
            run = EXECUTE + statement + die.choice([PLAINLY, WITH_CURSOR]) + bytes([0, 1, code, 0]) + value
            commands = [run, run, FETCH + statement + b"\1\0\0\0", LONG_DATA + statement + b"\0\0a"]
            commands += [FIELD_LIST + b"nums\0%", b"\2demo", b"\x1b\0\0", QUERY + b"SELECT _binary'\xff\\'' /* ' */"]
            damaged = die.choice(commands)
            sent = [die.choice(commands), damaged[:1] + damage(die, damaged[1:]), die.choice(commands)]
            numbers = answers(wire, b"".join(map(packet, sent)))
            outcomes.update(["closed"] if numbers is None else numbers or ["ok"])
    assert {"ok", "closed", 1243, 1835} < outcomes


def test_damaged_connections(fuzzed, dice):
    change = packet(b"\x11other\0\0demo\0\x2e\0mysql_native_password\0") + packet(b"", 2)
    session = packet(response(), 1) + packet(QUERY + b"SELECT 1") + change + packet(b"\1")
    for die in dice:
        with MysqlWire(fuzzed.ports["mysql"]) as wire, suppress(OSError):
            wire.socket.sendall(damage(die, session))
            wire.socket.shutdown(socket.SHUT_WR)
            wire.reader.read()
    with fuzzed.mysql() as connection:
        assert rows(connection, "SELECT 1") == [(1,)]
