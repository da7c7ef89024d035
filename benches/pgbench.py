"""PostgreSQL's own load generator."""

import subprocess
import tempfile
from pathlib import Path

from tests.harness.services import installed

from .measure import Timings


def pgbench(url: str, script: str, transactions: int, mode: str) -> Timings:
    """The latency of each run of `script`, by one client."""
    with tempfile.TemporaryDirectory(prefix="icepilot-pgbench-") as name:
        folder = Path(name)
        (folder / "script.sql").write_text(f"{script};\n")
        options = [f"--protocol={mode}", f"--transactions={transactions}", "--file=script.sql"]
        command = [str(installed("postgres") / "bin/pgbench"), "--no-vacuum", "--log", *options, url]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
        if result.returncode != 0:
            raise RuntimeError(f"pgbench failed:\n{result.stderr}")
        [log] = folder.glob("pgbench_log.*")
        return Timings([int(line.split()[2]) / 1e6 for line in log.read_text().splitlines()])
