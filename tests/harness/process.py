"""Runs the binary that ICEPILOT_BINARY names."""

import os
import re
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .wait import wait_for


@dataclass
class Process:
    child: subprocess.Popen[bytes]
    log: Path

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def wait_for_output(self, pattern: str, seconds: float = 60) -> re.Match[str]:
        def probe() -> re.Match[str] | None:
            if self.child.poll() is not None:
                raise RuntimeError(f"icepilot exited with status {self.child.returncode}:\n{self.output()}")
            return re.search(pattern, self.output())

        return wait_for(f"{pattern!r} in {self.log}", probe, seconds)

    def is_idle(self) -> bool:
        """Whether the process uses under a tenth of a core over the next half second."""
        before = self.cpu_seconds()
        time.sleep(0.5)
        return self.cpu_seconds() - before < 0.05

    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.child.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def cpu_seconds(self) -> float:
        # The clock that `clock_getcpuclockid` gives, which Python lacks.
        return time.clock_gettime(~self.child.pid << 3 | 2)

    def peak_resident_bytes(self) -> int:
        return peak_resident_bytes(self.child.pid)


def peak_resident_bytes(process_id: int) -> int:
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process_id}/status").read_text())
    return int(kibibytes) * 1024


@contextmanager
def launch(folder: Path, *arguments: str | Path, environment: Mapping[str, str] | None = None) -> Iterator[Process]:
    """Starts a command that runs until it is told to stop, in `folder`. It must then stop cleanly."""
    log, variables = folder / "server.log", {**os.environ, **(environment or {})}
    with log.open("w") as output:
        child = subprocess.Popen([binary(), *arguments], cwd=folder, env=variables, stdout=output, stderr=output)
    process = Process(child, log)
    try:
        yield process
        child.terminate()
        if child.wait(timeout=60) != 0 or "panicked" in process.output():
            raise RuntimeError(f"icepilot panicked or failed (status {child.returncode}):\n{process.output()}")
    finally:
        child.kill()
        child.wait()


def run(folder: Path, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    """Runs a command that ends by itself, in `folder`."""
    return subprocess.run([binary(), *arguments], cwd=folder, capture_output=True, text=True, timeout=600)


def binary() -> Path:
    if "ICEPILOT_BINARY" not in os.environ:
        raise RuntimeError("ICEPILOT_BINARY is not set: use scripts/test or scripts/bench, or set it to a build")
    return Path(os.environ["ICEPILOT_BINARY"]).resolve()
