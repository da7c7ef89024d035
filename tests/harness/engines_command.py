"""Starts and stops a local Trino and Spark that outlive the command."""

import argparse
import os
import shutil
import signal
from pathlib import Path

from .clusters import RestCatalog
from .deployment import CLUSTERS, Ports, shared_folder
from .wait import wait_for

FIRST_RELAY_PORT = 18281


def start(options: argparse.Namespace) -> None:
    folder = shared_folder()
    if any(map(running_pid, CLUSTERS)):
        raise SystemExit("error: the engines are running already; scripts/engines stop ends them")
    shutil.rmtree(folder, ignore_errors=True)
    relays = list(range(FIRST_RELAY_PORT, FIRST_RELAY_PORT + options.test_runs))
    ports = Ports(options.trino_port, options.spark_port, options.spark_ui_port, relays)
    catalog = RestCatalog(options.catalog_uri, os.environ.get("ICEPILOT_CATALOG_CREDENTIAL"))
    jvms = ports.start(folder, {options.catalog: catalog})
    for engine, jvm in zip(CLUSTERS, jvms, strict=True):
        (folder / engine / "pid").write_text(str(jvm.child.pid))
    try:
        for jvm in jvms:
            jvm.wait_until_ready()
    except BaseException:
        stop()
        raise
    ports.save()
    print(f"# Both are running, with their logs under {folder}. For icepilot.toml:")
    for engine in CLUSTERS:
        print(f'\n[engines.{engine}]\ntype = "{engine}"\nurl = "{ports.url(engine)}"\nuser = "icepilot"')


def stop() -> None:
    for pid in filter(None, map(running_pid, CLUSTERS)):
        os.kill(pid, signal.SIGKILL)
    wait_for("the engines to end", lambda: not any(map(running_pid, CLUSTERS)))


def running_pid(engine: str) -> int | None:
    """An id may have gone to another process since, so it counts only if that works in the engine's folder."""
    folder = shared_folder() / engine
    try:
        pid = int((folder / "pid").read_text())
        return pid if Path(f"/proc/{pid}/cwd").samefile(folder) else None
    except OSError:
        return None


def main() -> None:
    parser = argparse.ArgumentParser("scripts/engines", description="A local Trino and Spark, on loopback.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("install", help="fetch both, and a Java runtime")
    commands.add_parser("stop", help="end both")
    starting = commands.add_parser(
        "start",
        help="install and start both, and print their config",
        epilog="If the catalog needs a login, set ICEPILOT_CATALOG_CREDENTIAL to USER:PASSWORD.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    starting.add_argument("--catalog", default="lake", help="what the engines call the catalog")
    starting.add_argument("--catalog-uri", default="http://127.0.0.1:8181/iceberg", help="an Iceberg REST catalog")
    starting.add_argument("--trino-port", type=int, default=8080, help="for Trino's clients and web pages")
    starting.add_argument("--spark-port", type=int, default=15002, help="for Spark Connect")
    starting.add_argument("--spark-ui-port", type=int, default=4040, help="for Spark's web pages")
    starting.add_argument("--test-runs", type=int, default=0, help="how many test runs may share them at once")
    options = parser.parse_args()
    if options.command == "start":
        start(options)
    elif options.command == "stop":
        stop()


if __name__ == "__main__":
    main()
