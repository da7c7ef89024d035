"""Runs the programs in this folder, and fetches each one's runtime and driver on first use.

A program prints a line for each finding: a name, a tab and a value.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from functools import cache as once
from pathlib import Path

from ..harness.services import cache

HERE = Path(__file__).parent
SCRIPTS = HERE.parents[1] / "scripts"

Findings = dict[str, str]


def java(source: str, jar: str, *arguments: str) -> Findings:
    """`jar` is a name in scripts/install_jars.py."""
    run(sys.executable, SCRIPTS / "install_jars.py", cache(), jar)
    # Arrow reads the addresses of buffers. The other flags make a short program start sooner.
    flags = ["--add-opens=java.base/java.nio=ALL-UNNAMED", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    flags += ["-Dfile.encoding=UTF-8", "-Duser.timezone=UTC"]
    launcher = program("java") / "lib/jvm/bin/java"
    return findings(run(launcher, *flags, "-cp", cache() / f"jars/{jar}.jar", HERE / source, *arguments))


def node(*arguments: str) -> Findings:
    """It runs from a copy in the cache, to keep node_modules out of the checkout."""
    binaries, folder = program("node") / "bin", cache() / "node-client"
    variables = {"PATH": f"{binaries}{os.pathsep}{os.environ['PATH']}"}
    shutil.copytree(HERE / "node", folder, dirs_exist_ok=True)
    stamp, lock = folder / "installed", (folder / "package-lock.json").read_text()
    if not (stamp.exists() and stamp.read_text() == lock):
        run(binaries / "npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", folder=folder, variables=variables)
        stamp.write_text(lock)
    return findings(run(binaries / "node", folder / "client.mjs", *arguments))


def go(*arguments: str) -> Findings:
    prefix = program("go")
    folders = {"GOROOT": prefix / "go", "GOMODCACHE": cache() / "go-modules", "GOCACHE": cache() / "go-build"}
    variables = {name: str(folder) for name, folder in folders.items()}
    variables |= {"CGO_ENABLED": "0", "GOTOOLCHAIN": "local", "GOFLAGS": "-modcacherw"}
    return findings(run(prefix / "bin/go", "run", ".", *arguments, folder=HERE / "pgx", variables=variables))


def odbc(*arguments: str) -> Findings:
    """In a process of its own, since pyodbc finds unixODBC only on the library path."""
    libraries = program("psqlodbc") / "lib"
    variables = {"LD_LIBRARY_PATH": str(libraries)}
    return findings(run(sys.executable, HERE / "odbc.py", libraries / "psqlodbcw.so", *arguments, variables=variables))


@once
def program(name: str) -> Path:
    run(sys.executable, SCRIPTS / "install_program.py", cache(), name)
    return cache() / name


def run(*command: str | Path, folder: Path | None = None, variables: Mapping[str, str] | None = None) -> str:
    environment = {**os.environ, **(variables or {})}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, encoding="utf-8", timeout=600)
    if done.returncode != 0:
        raise RuntimeError(f"{command[0]} exited with status {done.returncode}:\n{done.stdout}\n{done.stderr}")
    return done.stdout


def findings(output: str) -> Findings:
    return {name: value for name, _, value in (line.partition("\t") for line in output.splitlines())}
