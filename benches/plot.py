"""Draws the latest ratio of each benchmark beside its target, as docs/performance.svg."""

import argparse
import math
from html import escape
from pathlib import Path

from .targets import Ratio, latest

OUTPUT = Path(__file__).parent.parent / "docs/performance.svg"
WIDTH, LABELS, ROW, TOP = 1000, 520, 22, 56
TICKS = (0.25, 0.5, 1, 2, 5, 10, 30, 100, 300)
MET, MISSED = "#1b7f5c", "#c2571a"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none of its own."""


def run(folder: Path, options: argparse.Namespace) -> None:
    ratios = sorted(latest(), key=lambda ratio: ratio.work)
    if not ratios:
        raise SystemExit("no benchmark has run yet")
    height = TOP + ROW * len(ratios) + 10
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}">',
        "<style>text { font: 13px sans-serif }</style>",
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        f'<text x="{LABELS}" y="18">Times faster than the peer. A black mark is the target.</text>',
    ]
    for tick in TICKS:
        x, colour = place(1 / tick), "#555" if tick == 1 else "#ddd"
        lines.append(f'<path d="M{x} {TOP - 8}V{height - 8}" stroke="{colour}"/>')
        lines.append(f'<text x="{x}" y="{TOP - 14}" text-anchor="middle" fill="#555">{tick}</text>')
    for number, ratio in enumerate(ratios):
        lines.extend(row(ratio, TOP + ROW * number))
    OUTPUT.write_text("\n".join([*lines, "</svg>\n"]))


def row(ratio: Ratio, y: int) -> list[str]:
    left, right = sorted([place(1), place(ratio.time_share)])
    colour = MET if ratio.is_met else MISSED
    label = escape(f"{ratio.work}, against {ratio.peer}".replace("`", ""))
    return [
        f'<text x="{LABELS - 12}" y="{y + 12}" text-anchor="end">{label}</text>',
        f'<rect x="{left}" y="{y}" width="{max(right - left, 2)}" height="15" fill="{colour}"/>',
        f'<path d="M{place(ratio.target)} {y - 2}v19" stroke="black" stroke-width="2"/>',
    ]


def place(time_share: float) -> int:
    along = math.log(1 / time_share / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])
    return round(LABELS + min(max(along, 0), 1) * (WIDTH - LABELS - 24))
