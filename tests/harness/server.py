"""A real server, on ports that the system picks."""

import re
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg
import pymysql
from adbc_driver_flightsql import dbapi as flightsql
from adbc_driver_manager import dbapi as adbc

from .clients import Client, Row
from .process import Process, launch

LISTENERS = ("postgres", "mysql", "flight", "http")


@dataclass(frozen=True)
class Login:
    user: str
    password: str


ANYONE = Login("anyone", "anything")


@dataclass
class Server:
    process: Process
    ports: dict[str, int]

    def dsn(self, login: Login = ANYONE) -> str:
        return f"postgresql://{login.user}:{login.password}@127.0.0.1:{self.ports['postgres']}/lake"

    def postgres(self, login: Login = ANYONE) -> psycopg.Connection[Row]:
        return psycopg.connect(self.dsn(login), autocommit=True)

    def mysql(self, login: Login = ANYONE, **options: Any) -> pymysql.Connection:
        """`options` are PyMySQL's."""
        options = {"autocommit": True, "ssl_disabled": True, **options}
        return pymysql.connect(
            host="127.0.0.1", port=self.ports["mysql"], user=login.user, password=login.password, **options
        )

    def flight(self, login: Login = ANYONE) -> adbc.Connection:
        credentials = {"username": login.user, "password": login.password}
        return flightsql.connect(f"grpc://127.0.0.1:{self.ports['flight']}", db_kwargs=credentials, autocommit=True)

    @contextmanager
    def client(
        self, protocol: str = "postgres", engine: str | None = None, login: Login = ANYONE, cached: bool = False
    ) -> Iterator[Client]:
        """Unless it is `cached`, each of its queries is a real run."""
        client = Client(getattr(self, protocol)(login))
        try:
            if not cached:
                client.rows("SET icepilot.result_cache = off")
            if engine:
                client.pin(engine)
            yield client
        finally:
            client.connection.close()

    def get(self, path: str) -> str:
        """Returns the body of an HTTP route, or raises `HTTPError`."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{self.ports['http']}{path}", timeout=30) as response:
            body: bytes = response.read()
        return body.decode()

    def metric(self, name: str) -> float:
        """The sum over all its labels."""
        return sum(map(float, re.findall(rf"^{name}(?:{{.*}})? (\S+)$", self.get("/metrics"), re.MULTILINE)))


@contextmanager
def serve(folder: Path, config: str = "", environment: Mapping[str, str] | None = None) -> Iterator[Server]:
    """Serves `config` from `folder`. Serving the same folder again is a restart."""
    with launch(folder, "serve", "--config", write_config(folder, config), environment=environment) as process:
        announced = {name: rf"listening for {name} on 127\.0\.0\.1:(\d+)\D" for name in LISTENERS}
        yield Server(process, {name: int(process.wait_for_output(line)[1]) for name, line in announced.items()})


def write_config(folder: Path, config: str, **ports: int) -> Path:
    listen = "".join(f'listen.{name} = "127.0.0.1:{ports.get(name, 0)}"\n' for name in LISTENERS)
    path = folder / "icepilot.toml"
    path.write_text(f'data_dir = "{folder}/icepilot-data"\n{listen}{config}')
    return path


def policy(tables: str, layout: str | None = None) -> str:
    """Config that has `tables` checked every second, at the given or else the default level of autonomy."""
    autonomy = f'autonomy = {{ layout = "{layout}" }}\n' if layout else ""
    return f'[[policies]]\ntables = "{tables}"\ncheck_every = "1s"\n{autonomy}'
