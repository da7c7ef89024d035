"""Fetches jars into CACHE/jars, as NAME.jar. Maven does the fetching, so its mirrors, proxies and logins apply.

Usage: install_jars.py CACHE NAME...
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy"


class Jar(NamedTuple):
    artifact: str
    sha256: str


JARS = {
    "flight-sql-jdbc": Jar(
        "org.apache.arrow:flight-sql-jdbc-driver:18.3.0",
        "3f418b46c880e263558c5de669bdbede2c5d4375527ced116fb29f795b03704c",
    ),
    "pgjdbc": Jar(
        "org.postgresql:postgresql:42.7.15", "9776fca62dfc84f312d5c1aff9791f6f3cf56d518a8eca4a3a8dca7a95ef8881"
    ),
    "connector-j": Jar(
        "com.mysql:mysql-connector-j:26.10.0", "cef70caf532833c9ab8f41f74773ce22c08bf503fad215c9c2ee1e9db87e759e"
    ),
    "iceberg-spark": Jar(
        "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.11.0",
        "d6ea6c5d099288daeb7d5a92061bd3d7d8f296492632b42378e5f2f0e3066242",
    ),
}


def ensure(cache: Path, name: str) -> None:
    jar, path = JARS[name], cache / "jars" / f"{name}.jar"
    if path.exists() and digest(path) == jar.sha256:
        return
    print(f"Fetching {jar.artifact} with Maven", file=sys.stderr)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        run_maven(cache, folder, COPY, f"-Dartifact={jar.artifact}", f"-DoutputDirectory={folder}")
        [fetched] = Path(folder).glob("*.jar")
        if (found := digest(fetched)) != jar.sha256:
            sys.exit(f"error: the SHA-256 of {jar.artifact} is {found}, where {jar.sha256} was expected")
        fetched.replace(path)


def run_maven(cache: Path, folder: str, *arguments: str) -> None:
    """The user's own Maven, or else conda-forge's."""
    maven, variables = shutil.which("mvn"), dict(os.environ)
    if maven is None:
        subprocess.run([sys.executable, Path(__file__).with_name("install_program.py"), cache, "maven"], check=True)
        maven, variables["JAVA_HOME"] = str(cache / "maven/bin/mvn"), str(cache / "maven/lib/jvm")
    command = [maven, "--batch-mode", "--quiet", f"-Dmaven.repo.local={cache}/maven-repository", *arguments]
    if subprocess.run(command, cwd=folder, env=variables, stdout=sys.stderr).returncode != 0:
        sys.exit("error: Maven failed")


def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


if __name__ == "__main__":
    for name in sys.argv[2:]:
        ensure(Path(sys.argv[1]).resolve(), name)
