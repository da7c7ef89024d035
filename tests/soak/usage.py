"""Each server process's memory and file handles, and whether they stay flat."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from ..harness.replicas import Replica

MIB = 1 << 20


@dataclass(frozen=True)
class Sample:
    at: float
    resident_bytes: int
    handles: int


@dataclass(frozen=True)
class Growth:
    """Between the medians of the second quarter of a process's life, the first being its warm-up, and the last."""

    before: float
    after: float

    @staticmethod
    def of(values: Sequence[float]) -> "Growth":
        quarter = max(1, len(values) // 4)
        return Growth(median(values[quarter : 2 * quarter]), median(values[-quarter:]))

    def exceeds(self, share: float, amount: float) -> bool:
        return self.after > self.before * (1 + share) + amount


@contextmanager
def sampled(replicas: Sequence[Replica], log: Path) -> Iterator[dict[int, list[Sample]]]:
    """By process id, twice a second. They are also written to `log`, as CSV."""
    samples: dict[int, list[Sample]] = defaultdict(list)
    is_over = threading.Event()

    def sample() -> None:
        with log.open("w", buffering=1) as lines:
            lines.write("time,replica,resident_bytes,handles\n")
            while not is_over.wait(0.5):
                for replica in (replica for replica in replicas if replica.is_running):
                    process = replica.server.process
                    with suppress(OSError):
                        handles = sum(1 for _ in Path(f"/proc/{process.child.pid}/fd").iterdir())
                        samples[process.child.pid].append(it := Sample(time.time(), process.resident_bytes(), handles))
                        lines.write(f"{it.at:.1f},{replica.folder.name},{it.resident_bytes},{it.handles}\n")

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield samples
    finally:
        is_over.set()
        sampler.join()
