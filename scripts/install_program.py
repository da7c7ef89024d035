"""Installs conda-forge's builds of programs, each with the libraries that it links, into folders of their names.

Usage: install_program.py CACHE NAME...
"""

import asyncio
import os
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve

PACKAGES = {
    "compose": ["docker-compose==5.5.1"],
    "duckdb": ["libduckdb==1.5.1", "duckdb-extension-httpfs==1.5.1"],
    "go": ["go-nocgo==1.26.3"],
    "java": ["openjdk=17"],
    "maven": ["maven=3.9", "openjdk=17"],
    "minio": ["minio-server==2025.01.20.14.49.07"],
    "mysql": ["mysql-server==8.4.2"],
    "node": ["nodejs==22.22.3"],
    "postgres": ["postgresql==18.6"],
    "prometheus": ["prometheus==2.34.0"],
    "psqlodbc": ["psqlodbc==17_00_0002"],
    "spark": ["pyspark==4.1.2", "openjdk=17"],
    "trino": ["trino-server==434"],
}


async def ensure(cache: Path, name: str) -> None:
    prefix, packages = cache / name, PACKAGES[name]
    stamp, wanted = prefix / "installed", ", ".join(packages)
    if not (stamp.exists() and stamp.read_text() == wanted):
        print(f"Fetching {wanted} from conda-forge", file=sys.stderr)
        records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
        await install(records, prefix, cache_dir=cache / "conda", show_progress=sys.stderr.isatty())
        stamp.write_text(wanted)
    print(f"{name} is in {prefix}", file=sys.stderr)


async def main(cache: str, *names: str) -> None:
    for name in names:
        await ensure(Path(cache), name)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
    # py-rattler's threads can abort the interpreter while it shuts down, so that step is skipped.
    os._exit(0)
