"""Results as Markdown, ready for the docs."""

import os
import platform
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import duckdb


def hardware() -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, {memory_gib:.0f} GiB, "
        f"load {os.getloadavg()[0]:.1f} at the start. The peer is DuckDB {duckdb.__version__}. "
        "Times are medians, with the least and the most."
    )


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print()
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")


def progress(message: str) -> None:
    print(message, file=sys.stderr)
