"""Injects faults and harmless changes into a live lake, and reports how each ended."""

import argparse
import sys
import tempfile
from pathlib import Path

from .run import drill, failures, report


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/drill", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="decides the cases' order and sizes (default: 1)")
    with tempfile.TemporaryDirectory(prefix="icepilot-drill-") as folder:
        endings = drill(Path(folder), parser.parse_args().seed)
    print(report(endings))
    sys.exit("\n".join(failures(endings)) or None)


if __name__ == "__main__":
    main()
