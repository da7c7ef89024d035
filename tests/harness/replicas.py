"""Replicas that can be killed, and a PostgreSQL for their store that can be stopped."""

import select
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import CompletedProcess

from .api import Api
from .clients import ERRORS, Client, sqlstate_of
from .process import run
from .server import Login, Server, serve
from .services import prepare_postgres
from .wait import wait_for

AUDIT_KEY = "the audit key that all the replicas have"
ROOT = Login("root", "secret")
ROOT_USER = f'[users.{ROOT.user}]\npassword = "{ROOT.password}"\nadmin = true\n'


def store_config(url: str | None, audit_key: str = AUDIT_KEY) -> str:
    """Top-level keys, so it goes before any table. Without a URL the store is SQLite."""
    return (f'store = "{url}"\n' if url else "") + f'audit_key = "{audit_key}"\n'


def outcome(client: Client, sql: str) -> str:
    """`ok`, a SQLSTATE, or `disconnected`."""
    try:
        client.rows(sql)
    except ERRORS as error:
        return sqlstate_of(error) or "disconnected"
    return "ok"


@dataclass
class Postgres:
    url: str
    running: Callable[[], AbstractContextManager[None]]
    life: ExitStack = field(default_factory=ExitStack)

    def start(self) -> None:
        self.life.enter_context(self.running())

    def stop(self) -> None:
        """Ends its sessions without waiting for them."""
        self.life.close()

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self.stop()
        try:
            yield
        finally:
            self.start()


@contextmanager
def stoppable_postgres() -> Iterator[Postgres]:
    with prepare_postgres() as (url, running):
        postgres = Postgres(url, running)
        with postgres.life:
            postgres.start()
            yield postgres


@dataclass
class Replica:
    """It keeps its `data_dir` from one start to the next, and gets other ports."""

    folder: Path
    config: str
    is_running: bool = False
    server: Server = field(init=False)
    api: Api = field(init=False)
    """As `ROOT`."""
    life: ExitStack = field(default_factory=ExitStack)

    @property
    def name(self) -> str:
        """As the other replicas know it."""
        return str(next(it["name"] for it in self.api.get("/replicas")["replicas"] if it["is_this"]))

    def start(self) -> None:
        self.folder.mkdir(exist_ok=True)
        if (log := self.folder / "server.log").exists():
            log.rename(self.folder / f"server-until-{time.time_ns()}.log")
        self.server = self.life.enter_context(serve(self.folder, self.config))
        self.api, self.is_running = Api(self.server, ROOT), True

    def stop(self) -> None:
        """It must exit with 0."""
        self.is_running = False
        self.life.close()

    def kill(self) -> None:
        self.is_running = False
        process = self.server.process
        process.child.kill()
        process.child.wait()
        with suppress(RuntimeError):
            self.life.close()
        if "panicked" in process.output():
            raise RuntimeError(f"icepilot panicked:\n{process.output()}")

    def command(self, *arguments: str | Path) -> CompletedProcess[str]:
        return run(self.folder, *arguments)

    def wait_for_replicas(self, count: int) -> None:
        wait_for(f"{self.folder.name} to count {count}", lambda: self.server.metric("icepilot_replicas") == count)


@contextmanager
def run_replicas(folder: Path, *configs: str) -> Iterator[list[Replica]]:
    """One for each config, the oldest first. Enters once all know of each other."""
    with ExitStack() as stack:
        replicas = [Replica(folder / f"replica-{number}", config) for number, config in enumerate(configs, 1)]
        for replica in replicas:
            stack.enter_context(replica.life)
            replica.start()
        for replica in replicas if len(replicas) > 1 else ():
            replica.wait_for_replicas(len(replicas))
        yield replicas


@contextmanager
def balancer(*ports: int) -> Iterator[int]:
    """Yields a port that passes one connection to each of `ports`, in turn."""

    def pass_on(port: int) -> None:
        with suppress(OSError), listener.accept()[0] as near, socket.create_connection(("127.0.0.1", port)) as far:
            start_next()
            while data := (source := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                (far if source is near else near).sendall(data)

    def start_next() -> None:
        if left:
            threading.Thread(target=pass_on, args=[left.pop(0)], daemon=True).start()

    left = list(ports)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        start_next()
        yield listener.getsockname()[1]
