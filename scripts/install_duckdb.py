"""Installs conda-forge's build of DuckDB's library, with the libraries that it links, into a folder."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve

VERSION = "1.5.1"


async def main(prefix: Path) -> None:
    library, stamp = prefix / "lib" / "libduckdb.so", prefix / f"installed-{VERSION}"
    if not (library.exists() and stamp.exists()):
        print(f"Fetching DuckDB {VERSION} from conda-forge", file=sys.stderr)
        records = await solve(["conda-forge"], [f"libduckdb=={VERSION}"], virtual_packages=VirtualPackage.detect())
        await install(records, prefix, cache_dir=prefix.with_name("conda"), show_progress=sys.stderr.isatty())
        for stale in prefix.glob("installed-*"):
            stale.unlink()
        stamp.touch()
    print(f"DuckDB {VERSION} is at {library}", file=sys.stderr)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
    # py-rattler's threads can abort the interpreter while it shuts down, so that step is skipped.
    os._exit(0)
