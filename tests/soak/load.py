"""The readers and the writer. Each prefers one replica, and uses the other while that one is gone."""

import random
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import psycopg
import pymysql
from adbc_driver_manager import AdbcStatusCode
from adbc_driver_manager import dbapi as adbc

from ..harness.clients import ERRORS, Client, Row, sqlstate_of
from ..harness.server import Login
from ..harness.wait import wait_for
from .stage import Stage

DISCONNECTED = "disconnected"
# In all, whatever the number of clients: they share the cores with the servers.
QUERIES_A_SECOND = 50
WRITER_PAUSE_SECONDS = 0.5
# A session ends after this many statements on average, so that logins go on.
SESSION_STATEMENTS = 15
PROTOCOLS = ("postgres",) * 3 + ("mysql", "flight") + ("postgres",) * 5


@dataclass(frozen=True)
class Outcome:
    user: str
    protocol: str
    replica: str
    started_at: float
    ended_at: float
    error: str | None = None
    """A SQLSTATE, or `DISCONNECTED`."""
    message: str = ""
    process_id: int = 0
    """Of the server that the session was opened on."""


@dataclass
class Load:
    stage: Stage
    outcomes: list[Outcome] = field(default_factory=list)
    wrong_answers: list[str] = field(default_factory=list)
    is_over: threading.Event = field(default_factory=threading.Event)

    def read(self, session: "Session", pause_seconds: float) -> None:
        while not self.is_over.wait(session.chance.uniform(0, 2 * pause_seconds)):
            question = self.stage.tables.question(session.chance)
            rows, outcome = session.ask(question.sql)
            self.outcomes.append(outcome)
            if not outcome.error and (fault := question.fault_in(rows)):
                self.wrong_answers.append(f"{outcome.replica} over {outcome.protocol}: {question.sql}: {fault}")
        session.close()

    def write(self, session: "Session") -> None:
        while not self.is_over.wait(WRITER_PAUSE_SECONDS):
            batch, sql = self.stage.tables.next_insert()
            _, outcome = session.ask(sql)
            self.outcomes.append(outcome)
            if not outcome.error:
                batch.acknowledged_at = outcome.ended_at
            batch.is_refused = outcome.error not in (None, DISCONNECTED, "40003")
        session.close()


@dataclass
class Session:
    stage: Stage
    home: int
    protocol: str
    login: Login
    chance: random.Random
    client: Client | None = None
    replica: str = ""
    process_id: int = 0

    def ask(self, sql: str) -> tuple[list[Row], Outcome]:
        started_at, rows, error, message = time.time(), [], None, ""
        try:
            rows = (self.client or self.connect()).rows(sql)
        except ERRORS as failure:
            error, message = kind_of(failure), str(failure)
        who = self.login.user, self.protocol, self.replica
        outcome = Outcome(*who, started_at, time.time(), error, message, self.process_id)
        is_astray = self.replica != self.stage.running_replica(self.home).folder.name
        if error == DISCONNECTED or is_astray or self.chance.random() < 1 / SESSION_STATEMENTS:
            self.close()
        return rows, outcome

    def connect(self) -> Client:
        replica = self.stage.running_replica(self.home)
        self.replica, self.process_id = replica.folder.name, replica.server.process.child.pid
        self.client = Client(getattr(replica.server, self.protocol)(self.login))
        return self.client

    def close(self) -> None:
        if self.client:
            with suppress(*ERRORS):
                self.client.connection.close()
        self.client = None


def kind_of(error: Exception) -> str:
    if isinstance(error, pymysql.Error):
        # MySQL's clients number their own errors from 2000.
        return DISCONNECTED if error.args[0] in range(2000, 3000) else sqlstate_of(error) or str(error.args[0])
    is_lost = isinstance(error, psycopg.OperationalError | OSError) or (
        isinstance(error, adbc.Error) and error.status_code == AdbcStatusCode.IO
    )
    return sqlstate_of(error) or (DISCONNECTED if is_lost else type(error).__name__)


@contextmanager
def loaded(stage: Stage, clients: int, seed: int, writers_home: int) -> Iterator[Load]:
    """One reader in twenty is an analyst, whose queries go to Trino, and one in five logs in with a key."""
    load, pause_seconds = Load(stage), max(0.5, clients / QUERIES_A_SECOND)
    key = stage.replicas[0].api.new_key("reader", "tables:read")
    wait_for("the key", lambda: stage.replicas[1].api.bearing(key.password).send("GET", "/engines").ok)
    with ThreadPoolExecutor(clients + 1) as pool:
        try:
            writer = Session(stage, writers_home, "postgres", Login("writer", "secret"), random.Random(seed))
            work = [pool.submit(load.write, writer)]
            for number in range(clients):
                is_analyst = number % 20 == 0
                login = key if number % 5 == 1 else Login("analyst" if is_analyst else "reader", "secret")
                home = number + number // 10 + number // 20
                session = Session(stage, home, PROTOCOLS[number % 10], login, random.Random(f"{seed} {number}"))
                work.append(pool.submit(load.read, session, pause_seconds * (4 if is_analyst else 1)))
            yield load
        finally:
            load.is_over.set()
    for finished in work:
        finished.result()
