"""A real PostgreSQL, MySQL and MinIO on loopback, from where scripts/test installs them."""

import os
import pwd
import signal
import socket
import subprocess
import sys
import tempfile
import urllib.request
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg
from pyarrow import fs

from .wait import wait_for

POSTGRES_USER, POSTGRES_PASSWORD = "tester", "postgres-secret"


@dataclass(frozen=True)
class Minio:
    endpoint: str
    key_id: str = "minio-tester"
    secret: str = "minio-secret"
    region: str = "us-east-1"
    bucket: str = "lake"

    @property
    def properties(self) -> dict[str, str]:
        """For icepilot and PyIceberg alike. Without a region, PyIceberg would ask AWS for the bucket's."""
        keys = {"s3.access-key-id": self.key_id, "s3.secret-access-key": self.secret}
        return {"s3.endpoint": self.endpoint, "s3.region": self.region, **keys}

    def new_location(self) -> str:
        return f"s3://{self.bucket}/{uuid.uuid4().hex}"

    def filesystem(self) -> fs.S3FileSystem:
        keys = {"access_key": self.key_id, "secret_key": self.secret}
        return fs.S3FileSystem(endpoint_override=self.endpoint, region=self.region, allow_bucket_creation=True, **keys)

    def files(self, location: str) -> set[str]:
        """The locations of the objects under `location`."""
        found = self.filesystem().get_file_info(fs.FileSelector(location.removeprefix("s3://"), True, True))
        return {f"s3://{info.path}" for info in found if info.is_file}


@contextmanager
def run_minio(folder: Path) -> Iterator[Minio]:
    address = f"127.0.0.1:{free_port()}"
    minio = Minio(f"http://{address}")
    keys = {"MINIO_ROOT_USER": minio.key_id, "MINIO_ROOT_PASSWORD": minio.secret}
    variables = {"HOME": str(folder), "MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CI_CD": "on", **keys}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def probe() -> None:
        direct.open(f"{minio.endpoint}/minio/health/cluster", timeout=30).close()

    command: list[str | Path] = [installed("minio") / "bin/minio", "server", "--address", address, folder / "data"]
    with _running(command, folder / "minio.log", probe, env=variables):
        minio.filesystem().create_dir(minio.bucket)
        yield minio


@contextmanager
def run_postgres() -> Iterator[str]:
    """Yields the URL of its first database."""
    with prepare_postgres() as (url, running), running():
        yield url


@contextmanager
def prepare_postgres() -> Iterator[tuple[str, Callable[[], AbstractContextManager[None]]]]:
    """Yields the URL of its first database, and what runs it: each time on the same port and files."""
    # Not under pytest's folders, which only their owner may enter.
    with tempfile.TemporaryDirectory(prefix="icepilot-postgres-") as name:
        folder, prefix, port = Path(name), installed("postgres"), free_port()
        options: dict[str, Any] = {"cwd": folder}
        if os.geteuid() == 0:
            # PostgreSQL refuses to run as root, and no other user may read root's cache.
            nobody = pwd.getpwnam("nobody")
            subprocess.run(
                [sys.executable, Path(__file__).with_name("relocate.py"), prefix, folder / "prefix"], check=True
            )
            prefix = folder / "prefix"
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        (folder / "password").write_text(POSTGRES_PASSWORD)
        login = [f"--username={POSTGRES_USER}", "--pwfile=password", "--auth=scram-sha-256"]
        initdb = [str(prefix / "bin/initdb"), "-D", "data", "--no-sync", "--no-locale", "--encoding=UTF8", *login]
        made = subprocess.run(initdb, capture_output=True, text=True, **options)
        if made.returncode != 0:
            raise RuntimeError(f"initdb failed:\n{made.stderr}")
        url = f"postgresql://{POSTGRES_USER}:{POSTGRES_PASSWORD}@127.0.0.1:{port}/postgres"
        command = [str(prefix / "bin/postgres"), "-D", "data", "-F", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        yield url, lambda: _running(command, folder / "postgres.log", lambda: psycopg.connect(url).close(), **options)


@contextmanager
def run_mysql(folder: Path) -> Iterator[int]:
    """Yields its port. `root` has no password."""
    port, user = free_port(), pwd.getpwuid(os.geteuid()).pw_name
    command = [str(installed("mysql") / "bin/mysqld"), "--no-defaults", f"--datadir={folder}/data", f"--user={user}"]
    command += ["--innodb-flush-method=nosync", "--innodb-doublewrite=OFF", "--innodb-redo-log-capacity=8M"]
    command += ["--performance-schema=OFF", "--skip-log-bin", "--auto-generate-certs=OFF", "--default-time-zone=+00:00"]
    subprocess.run([*command, "--initialize-insecure"], check=True, capture_output=True)
    command += ["--bind-address=127.0.0.1", f"--port={port}", "--socket=", "--mysqlx=OFF"]

    def probe() -> None:
        socket.create_connection(("127.0.0.1", port)).close()

    with _running(command, folder / "mysql.log", probe, stop=signal.SIGKILL):
        yield port


def new_database(url: str) -> str:
    """Creates a database beside the one at `url`, and returns its URL."""
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{url.rpartition('/')[0]}/{name}"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def cache() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "icepilot"
    return Path(os.environ.get("ICEPILOT_CACHE") or default)


def installed(name: str) -> Path:
    prefix = cache() / name
    if not prefix.exists():
        raise RuntimeError(f"{prefix} is missing: scripts/test installs it")
    return prefix


@contextmanager
def _running(
    command: Sequence[str | Path], log: Path, probe: Callable[[], None], stop: int = signal.SIGINT, **options: Any
) -> Iterator[None]:
    """Enters once `probe` stops failing."""
    with log.open("w") as output:
        child = subprocess.Popen(command, stdout=output, stderr=output, **options)

    def is_ready() -> bool:
        if child.poll() is not None:
            raise RuntimeError(f"{command[0]} exited with status {child.returncode}:\n{log.read_text()}")
        try:
            probe()
        except (OSError, psycopg.OperationalError):
            return False
        return True

    try:
        wait_for(f"{command[0]} to start", is_ready)
        yield
    finally:
        # To PostgreSQL, SIGTERM means waiting for every client to leave.
        child.send_signal(stop)
        try:
            child.wait(timeout=30)
        finally:
            child.kill()
