"""A real Trino and a real Spark, each one small JVM on loopback, from where scripts/engines installs them."""

import json
import subprocess
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .services import installed
from .wait import wait_for

# These start soon and share a few cores well, and are slower on long queries.
CHEAP_JVM = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:ReservedCodeCacheSize=256m", "-Duser.timezone=UTC"]
FAST_JVM = ["-XX:+UseParallelGC", "-XX:ReservedCodeCacheSize=512m", "-Duser.timezone=UTC"]
SPARK_CONNECT = "org.apache.spark.sql.connect.service.SparkConnectServer"


@dataclass(frozen=True)
class RestCatalog:
    uri: str
    credential: str | None = None
    """`user:password`"""


@dataclass
class Jvm:
    child: subprocess.Popen[bytes]
    log: Path
    ready_line: str

    def wait_until_ready(self) -> None:
        def is_ready() -> bool:
            output = self.log.read_text(errors="replace")
            if self.child.poll() is not None:
                raise RuntimeError(f"{self.log.stem} exited with status {self.child.returncode}:\n{output[-5000:]}")
            return self.ready_line in output

        wait_for(f"{self.ready_line!r} in {self.log}", is_ready, 600)

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()


def start_trino(
    folder: Path,
    port: int,
    catalogs: Mapping[str, RestCatalog],
    settings: Mapping[str, str] | None = None,
    jvm: Sequence[str] = CHEAP_JVM,
) -> Jvm:
    prefix = installed("trino")
    home = prefix / "opt/trino-server"
    (folder / "plugin").mkdir(parents=True)
    (folder / "plugin/iceberg").symlink_to(home / "plugin/iceberg")
    own = {
        "coordinator": "true",
        "node.environment": "local",
        "node.id": "local",
        "node.bind-ip": "127.0.0.1",
        "node.internal-address": "127.0.0.1",
        "http-server.http.port": str(port),
        "http-server.log.enabled": "false",
        "discovery.uri": f"http://127.0.0.1:{port}",
        "plugin.dir": str(folder / "plugin"),
        "query.max-memory-per-node": "2GB",
        "query.max-history": "300",
        "query.min-expire-age": "1m",
        "task.concurrency": "2",
    }
    _write_properties(folder / "etc/config.properties", own | dict(settings or {}))
    for name, catalog in catalogs.items():
        properties = {"connector.name": "iceberg", "iceberg.catalog.type": "rest"}
        rest = {"uri": catalog.uri}
        if catalog.credential:
            rest |= {"security": "OAUTH2", "oauth2.credential": catalog.credential}
        properties |= {f"iceberg.rest-catalog.{key}": value for key, value in rest.items()}
        _write_properties(folder / f"etc/catalog/{name}.properties", properties)
    flags = ["-Xms1g", "-Xmx3g", *jvm, "-Djdk.attach.allowAttachSelf=true", "-Dconfig=etc/config.properties"]
    command = [str(prefix / "lib/jvm/bin/java"), *flags, "-cp", f"{home}/lib/*", "io.trino.server.TrinoServer"]
    return _start(command, folder / "trino.log", "SERVER STARTED", {})


def start_spark(
    folder: Path,
    port: int,
    ui_port: int,
    catalogs: Mapping[str, RestCatalog],
    settings: Mapping[str, str] | None = None,
    jvm: Sequence[str] = CHEAP_JVM,
) -> Jvm:
    prefix = installed("spark")
    home = next(prefix.glob("lib/python3*/site-packages/pyspark"))
    own = {
        "spark.master": "local[2]",
        "spark.driver.memory": "3g",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraClassPath": str(installed("jars") / "iceberg-spark.jar"),
        "spark.driver.extraJavaOptions": " ".join(["-Xms1g", *jvm]),
        "spark.local.dir": str(folder / "scratch"),
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(port),
        "spark.port.maxRetries": "0",
        "spark.ui.port": str(ui_port),
        "spark.sql.ui.retainedExecutions": "200",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
    }
    for name, catalog in catalogs.items():
        # A cached table would lack the snapshots committed since.
        properties = {"type": "rest", "uri": catalog.uri, "cache-enabled": "false"}
        if catalog.credential:
            properties |= {"credential": catalog.credential, "oauth2-server-uri": f"{catalog.uri}/v1/oauth/tokens"}
        own[f"spark.sql.catalog.{name}"] = "org.apache.iceberg.spark.SparkCatalog"
        own |= {f"spark.sql.catalog.{name}.{key}": value for key, value in properties.items()}
    _write_properties(folder / "conf/spark-defaults.conf", own | dict(settings or {}))
    logging = {
        "appender.console.type": "Console",
        "appender.console.name": "console",
        "rootLogger.level": "warn",
        "rootLogger.appenderRef.console.ref": "console",
        "logger.start.name": SPARK_CONNECT,
        "logger.start.level": "info",
    }
    _write_properties(folder / "conf/log4j2.properties", logging)
    variables = {
        "JAVA_HOME": str(prefix / "lib/jvm"),
        "SPARK_HOME": str(home),
        "SPARK_CONF_DIR": str(folder / "conf"),
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
    command = [str(home / "bin/spark-submit"), "--class", SPARK_CONNECT, "spark-internal"]
    return _start(command, folder / "spark.log", "Spark Connect server started", variables)


@contextmanager
def running(*jvms: Jvm) -> Iterator[None]:
    """Enters once all are ready, and kills them at the end."""
    try:
        for jvm in jvms:
            jvm.wait_until_ready()
        yield
    finally:
        for jvm in jvms:
            jvm.kill()


def get_json(url: str) -> Any:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(urllib.request.Request(url, headers={"X-Trino-User": "tester"}), timeout=60) as response:
        return json.load(response)


def _start(command: Sequence[str], log: Path, ready_line: str, variables: Mapping[str, str]) -> Jvm:
    # Nothing is inherited, so that no cloud login or other cluster's settings are found.
    plain = {"PATH": "/usr/bin:/bin", "HOME": str(log.parent), "LANG": "C.UTF-8", "AWS_EC2_METADATA_DISABLED": "true"}
    with log.open("w") as output:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        return Jvm(subprocess.Popen(command, cwd=log.parent, env=plain | dict(variables), **streams), log, ready_line)


def _write_properties(path: Path, properties: Mapping[str, str]) -> None:
    def escaped(value: str) -> str:
        return value.replace("\\", "\\\\").replace("\n", "\\n")

    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    path.write_text("".join(f"{key}={escaped(value)}\n" for key, value in properties.items()))
