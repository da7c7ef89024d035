"""Installs the packages of a conda prefix again elsewhere, from the cache beside it. A copy would keep the old paths.

Usage: relocate.py FROM TO
"""

import asyncio
import os
import sys
from pathlib import Path

from rattler import PrefixRecord, RepoDataRecord, install

if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    records: list[RepoDataRecord] = [PrefixRecord.from_path(path) for path in source.glob("conda-meta/*.json")]
    asyncio.run(install(records, target, cache_dir=source.with_name("conda"), show_progress=False))
    # py-rattler's threads can abort the interpreter while it shuts down, so that step is skipped.
    os._exit(0)
