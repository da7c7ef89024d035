"""Planning, health, compaction and import at the usual size and at ten times it, and a server's start."""

import argparse
import shutil
import subprocess
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path

from tests.harness.lake import Lake
from tests.harness.process import binary, launch, peak_resident_bytes
from tests.harness.server import serve, write_config
from tests.harness.services import free_port
from tests.harness.wait import wait_for
from tests.harness.wire import STARTUP, Wire, dial

from . import datasets
from .measure import Timings, expect
from .report import print_table, progress

SCALES = (1, 10)
SNAPSHOTS_PER_SCALE = 1000
NAME = "tpch.lineitem"
MIB = 2**20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none of its own."""


def run(folder: Path, options: argparse.Namespace) -> None:
    timings: dict[str, dict[int, Timings]] = defaultdict(lambda: defaultdict(Timings))
    peaks: dict[str, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    for round_ in range(options.rounds):
        for scale in SCALES:
            progress(f"Round {round_ + 1} of {options.rounds}, at scale {scale}")
            (home := folder / "round").mkdir()
            for work, (seconds, peak) in measure(home, scale).items():
                timings[work][scale].seconds.append(seconds)
                peaks[work][scale] = max(peaks[work][scale], peak)
            shutil.rmtree(home)
    rows = [
        [
            work,
            small,
            large,
            f"{large.median / small.median:.1f}x",
            *(f"{p / MIB:.0f} MiB" for p in peaks[work].values()),
        ]
        for work, (small, large) in ((work, each.values()) for work, each in timings.items())
    ]
    print_table(["Work", "Usual size", "Ten times", "Growth", "Peak memory", "At ten times"], rows)
    starts, idle = Timings(), []
    for _ in range(5):
        idle.append(start(folder, starts))
    print_table(["Ready after", "Resident when idle"], [[starts, f"{max(idle) / 1e6:.0f} MB"]])


def measure(folder: Path, scale: int) -> dict[str, tuple[float, int]]:
    """The seconds that each kind of work takes, and the most memory that its process has had by then."""
    lake, source = Lake(folder), datasets.generated(scale)["lineitem"]
    table = datasets.clone(datasets.streamed(scale), lake, NAME, SNAPSHOTS_PER_SCALE * scale)
    write_config(folder, datasets.config(lake))
    expected, results = datasets.fingerprint(source), {"Health, cold": command(folder, "health", NAME)}
    with serve(folder, datasets.config(lake)) as server, server.client() as client:
        planning, compacting = Timings(), Timings()
        for key in range(1, 202):
            plan = planning.time(partial(client.explain, f"SELECT * FROM {NAME} WHERE l_orderkey = {32 * key}"))
            expect(True, " of " in plan and "estimate: 0 files" not in plan)
        results["Planning, cold"] = planning.seconds[0], server.process.peak_resident_bytes()
        results["Planning, warm"] = planning.median, server.process.peak_resident_bytes()
        compacting.time(partial(client.rows, f"CALL system.rewrite_data_files('{NAME}')"))
        results["Compaction"] = compacting.median, server.process.peak_resident_bytes()
    expect(expected, datasets.fingerprint(datasets.paths(table)))
    results["Import of Parquet"] = command(folder, "import", "tpch.imported", *source)
    expect(expected, datasets.fingerprint(datasets.paths(lake.catalog.load_table("tpch.imported"))))
    return results


def command(folder: Path, *arguments: str | Path) -> tuple[float, int]:
    started, peak = time.perf_counter(), 0
    with subprocess.Popen(
        [binary(), *arguments], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as child:
        # The kernel's own account of a child's peak includes its parent's memory.
        while child.poll() is None:
            with suppress(ValueError):
                peak = peak_resident_bytes(child.pid)
            time.sleep(0.005)
    expect(0, child.returncode)
    return time.perf_counter() - started, peak


def start(folder: Path, timings: Timings) -> int:
    """Times a server with the default config until it has answered a login, and returns its memory once it is idle."""
    port = free_port()
    started = time.perf_counter()
    with launch(folder, "serve", "--config", write_config(folder, "", postgres=port)) as process:
        while True:
            with suppress(ConnectionRefusedError), dial(port) as connection:
                Wire(connection).exchange(STARTUP)
                break
            time.sleep(0.002)
        timings.seconds.append(time.perf_counter() - started)
        wait_for("the server to rest", process.is_idle)
        return process.resident_bytes()
