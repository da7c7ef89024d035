"""Ratios beside their targets. The latest of each is kept, for `scripts/bench plot`."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from tests.harness.services import cache

from .measure import rounded
from .report import print_table

UNCACHED = "no column cache"


@dataclass(frozen=True)
class Ratio:
    work: str
    peer: str
    time_share: float
    """icepilot's time over the peer's."""
    target: float
    """The greatest share that meets it."""

    @property
    def is_met(self) -> bool:
        return self.time_share <= self.target


def in_words(time_share: float) -> str:
    return f"{rounded(1 / time_share)}x faster" if time_share <= 0.5 else f"{time_share:.2f}x the time"


def report(ratios: Sequence[Ratio]) -> None:
    rows = [[r.work, r.peer, in_words(r.time_share), in_words(r.target), "yes" if r.is_met else "no"] for r in ratios]
    print_table(["Work", "Against", "Measured", "Target", "Met"], rows)
    kept = {(ratio.work, ratio.peer): ratio for ratio in [*latest(), *ratios]}
    _path().parent.mkdir(parents=True, exist_ok=True)
    _path().write_text(json.dumps([asdict(ratio) for ratio in kept.values()], indent=1))


def latest() -> list[Ratio]:
    return [Ratio(**fields) for fields in json.loads(_path().read_text())] if _path().exists() else []


def _path() -> Path:
    return cache() / "bench/ratios.json"
