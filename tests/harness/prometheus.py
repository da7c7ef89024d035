"""A real Prometheus on loopback that scrapes a server, and promtool."""

import json
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode

from .clusters import get_json
from .server import Server
from .services import _running, cache, free_port, installed

Series = tuple[str, frozenset[tuple[str, str]]]
"""A name with its labels."""


@dataclass(frozen=True)
class Prometheus:
    url: str

    def api(self, path: str, **parameters: str) -> Any:
        try:
            return get_json(f"{self.url}/api/v1/{path}?{urlencode(parameters)}")["data"]
        except HTTPError as error:
            raise AssertionError(f"{parameters}: {error.read().decode()}") from error

    def labels_of(self, expression: str) -> list[dict[str, str]]:
        """Those of each series that it gives now."""
        return [series["metric"] for series in self.api("query", query=expression)["result"]]


@contextmanager
def run_prometheus(folder: Path, server: Server, rules: Path) -> Iterator[Prometheus]:
    job = {"job_name": "icepilot", "static_configs": [{"targets": [f"127.0.0.1:{server.ports['http']}"]}]}
    intervals = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config = folder / "prometheus.yml"
    config.write_text(json.dumps({"global": intervals, "rule_files": [str(rules)], "scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    flags = [f"--config.file={config}", f"--storage.tsdb.path={folder}/data", f"--web.listen-address={address}"]

    def probe() -> None:
        get_json(f"http://{address}/api/v1/query?query=up")

    with _running([installed("prometheus") / "bin/prometheus", *flags], folder / "prometheus.log", probe):
        yield Prometheus(f"http://{address}")


def promtool(*arguments: str | Path, text: str = "") -> None:
    """Raises what it prints, unless it is content."""
    program = shutil.which("promtool") or shutil.which("promtool", path=cache() / "promtool")
    if program is None:
        raise RuntimeError("promtool is missing: scripts/test fetches it where there is apt, or else put it on PATH")
    done = subprocess.run([program, *arguments], input=text, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


def series_of(exposition: str) -> set[Series]:
    samples = re.findall(r"^(\w+)(?:{(.*)})? \S+$", exposition, re.MULTILINE)
    return {(name, frozenset(re.findall(r'(\w+)="(.*?)"', labels))) for name, labels in samples}
