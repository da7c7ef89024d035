"""What an installed binary must do far from any checkout. scripts/check-installs runs it on ICEPILOT_BINARY."""

import re
import tempfile
from pathlib import Path
from urllib.parse import urljoin

from .process import run
from .server import serve


def try_install(folder: Path) -> str:
    """Runs the demo in `folder`, serves the lake that it leaves, and returns what the demo printed."""
    demo = run(folder, "demo", "--exit")
    assert demo.returncode == 0, demo.stderr
    assert "The answers are the same before and after." in demo.stdout
    with serve(folder) as server, server.client() as client:
        assert client.value("SELECT count(*) FROM demo.readings") == 1_000_000
        page = server.get("/")
        linked = re.findall(r'(?:src|href)="([^"#]+)"', page)
        assert {".js", ".css"} <= {Path(path).suffix for path in linked}, page
        for path in linked:
            assert server.get(urljoin("/", path)), path
    return demo.stdout


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="icepilot-install-") as name:
        print(try_install(Path(name)))
