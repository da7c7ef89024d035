"""Loads two replicas with readers, a writer and maintenance, kills one, an engine and the store, and checks all."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from .run import Plan, soak


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="under load, from 1 to 240 (default: 20)")
    parser.add_argument("--clients", type=int, default=200, help="that read, from 10 to 500 (default: 200)")
    parser.add_argument("--seed", type=int, default=1, help="decides the rows, queries and pauses (default: 1)")
    options = parser.parse_args()
    if not (1 <= options.minutes <= 240 and 10 <= options.clients <= 500):
        parser.error("--minutes is from 1 to 240, and --clients from 10 to 500")
    folder = Path(tempfile.mkdtemp(prefix="icepilot-soak-"))
    print(f"The logs are in {folder}, which is kept if a check fails", file=sys.stderr)
    report = soak(folder, Plan(options.minutes * 60, options.clients, options.seed))
    print(report)
    if report.failures:
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
