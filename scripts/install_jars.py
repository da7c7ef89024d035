"""Fetches jars into CACHE/jars: a library as NAME.jar, and a program with all that it needs as the folder NAME.

Maven does the fetching, so its mirrors, proxies and logins apply.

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

PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1"
POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>icepilot</groupId><artifactId>fetch</artifactId><version>1</version>
<dependencies>{}</dependencies></project>"""
DEPENDENCY = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"


class Jar(NamedTuple):
    artifact: str
    sha256: str


class Program(NamedTuple):
    artifacts: list[str]
    sha256: str
    """Of the sorted digests of all its jars."""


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
PROGRAMS = {
    "kafka": Program(
        ["org.apache.kafka:kafka_2.13:4.1.2", "org.slf4j:slf4j-simple:1.7.36"],
        "df8a1f7f1301e3a483ef983a949ffe4cb3524fde41b786f5d22469280bf3e71a",
    ),
}


def ensure_jar(cache: Path, name: str) -> None:
    jar, path = JARS[name], cache / "jars" / f"{name}.jar"
    if path.exists() and digest(path) == jar.sha256:
        return
    print(f"Fetching {jar.artifact} with Maven", file=sys.stderr)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        run_maven(cache, folder, f"{PLUGIN}:copy", f"-Dartifact={jar.artifact}", f"-DoutputDirectory={folder}")
        [fetched] = Path(folder).glob("*.jar")
        if (found := digest(fetched)) != jar.sha256:
            sys.exit(f"error: the SHA-256 of {jar.artifact} is {found}, where {jar.sha256} was expected")
        fetched.replace(path)


def ensure_program(cache: Path, name: str) -> None:
    program, path = PROGRAMS[name], cache / "jars" / name
    if digest_of_all(path) == program.sha256:
        return
    print(f"Fetching {program.artifacts[0]} and its dependencies with Maven", file=sys.stderr)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        dependencies = "".join(DEPENDENCY.format(*artifact.split(":")) for artifact in program.artifacts)
        Path(folder, "pom.xml").write_text(POM.format(dependencies))
        fetched = Path(folder, name)
        run_maven(cache, folder, f"{PLUGIN}:copy-dependencies", f"-DoutputDirectory={fetched}")
        if (found := digest_of_all(fetched)) != program.sha256:
            sys.exit(f"error: the SHA-256 of {name}'s jars is {found}, where {program.sha256} was expected")
        shutil.rmtree(path, ignore_errors=True)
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


def digest_of_all(folder: Path) -> str:
    return hashlib.sha256("".join(sorted(map(digest, folder.glob("*.jar")))).encode()).hexdigest()


if __name__ == "__main__":
    for name in sys.argv[2:]:
        ensure = ensure_program if name in PROGRAMS else ensure_jar
        ensure(Path(sys.argv[1]).resolve(), name)
