"""Timing that holds up on a shared machine: contenders take turns, and every answer is checked."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")


@dataclass
class Timings:
    seconds: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def time(self, action: Callable[[], T]) -> T:
        started = time.perf_counter()
        result = action()
        self.seconds.append(time.perf_counter() - started)
        return result

    def percentile(self, percent: int) -> float:
        return statistics.quantiles(self.seconds, n=100, method="inclusive")[percent - 1]

    def __str__(self) -> str:
        """The median, then the least and the most."""
        unit, factor = ("s", 1) if self.median >= 1 else ("ms", 1000)
        median, least, most = (rounded(s * factor) for s in (self.median, min(self.seconds), max(self.seconds)))
        return f"{median} {unit} ({least} to {most})"


def rounded(number: float) -> str:
    """To three significant digits."""
    return f"{float(f'{number:.3g}'):g}"


def expect(wanted: object, found: object) -> None:
    if found != wanted:
        raise AssertionError(f"expected {str(wanted)[:500]}, got {str(found)[:500]}")


def in_turn(contenders: Iterable[T], round_: int) -> list[T]:
    """A different one starts each round."""
    listed = list(contenders)
    first = round_ % len(listed)
    return listed[first:] + listed[:first]


def race(contenders: Mapping[str, Callable[[], T]], check: Callable[[T], None], rounds: int) -> dict[str, Timings]:
    """Times each contender after one run to warm up."""
    names = list(contenders)
    timings = {name: Timings() for name in names}
    for name in names:
        check(contenders[name]())
    for number in range(rounds):
        for name in in_turn(names, number):
            check(timings[name].time(contenders[name]))
    return timings
