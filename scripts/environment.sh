# Sourced by the other scripts. Keeps everything that is fetched or built in one cache, outside the checkout.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
ICEPILOT_CACHE=$(realpath -m "${ICEPILOT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/icepilot}")
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$ICEPILOT_CACHE/target}")
export ICEPILOT_CACHE CARGO_TARGET_DIR
python=$ICEPILOT_CACHE/venv/bin/python

# Installs the named Python packages at their pinned versions, or with no names all of them.
install_packages() {
    if ! "$python" -m pip --version >/dev/null 2>&1; then
        if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))'; then
            echo "error: Python 3.10 or newer is needed, as python3" >&2
            exit 1
        fi
        # Debian's Python leaves out ensurepip, but an installed pip can fill an empty environment.
        python3 -m venv --clear "$ICEPILOT_CACHE/venv" || {
            python3 -m venv --clear --without-pip "$ICEPILOT_CACHE/venv"
            python3 -m pip --python "$python" install --quiet pip
        }
    fi
    local pins=$root/scripts/requirements.txt
    (($#)) || set -- --requirement "$pins"
    echo "Checking the Python packages in $ICEPILOT_CACHE/venv" >&2
    "$python" -m pip install --quiet --disable-pip-version-check --constraint "$pins" "$@"
}

# Installs the named programs (duckdb, minio, postgres and so on) from conda-forge. Needs the package py-rattler.
install_programs() {
    "$python" "$root/scripts/install_program.py" "$ICEPILOT_CACHE" "$@"
}

# Fetches the named jars with Maven.
install_jars() {
    "$python" "$root/scripts/install_jars.py" "$ICEPILOT_CACHE" "$@"
}

# conda-forge's Prometheus lacks promtool. Unless it is on PATH, it is taken out of apt's package, which needs no root.
install_promtool() (
    if command -v promtool >/dev/null || [[ -x $ICEPILOT_CACHE/promtool/promtool ]]; then
        return
    elif ! command -v apt-get >/dev/null; then
        echo "warning: two tests will fail until promtool is on PATH" >&2
        return
    fi
    echo "Fetching promtool with apt" >&2
    cd "$(mktemp -d)"
    trap 'rm -rf "$PWD"' EXIT
    mkdir -p lists/partial
    apt=(apt-get -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update
    # It has a package of its own from Debian 13 on.
    "${apt[@]}" download promtool 2>/dev/null || "${apt[@]}" download prometheus
    dpkg-deb --extract ./*.deb files
    install -D files/usr/bin/promtool "$ICEPILOT_CACHE/promtool/promtool"
)

install_engines() {
    install_programs trino spark
    install_jars iceberg-spark
}

install_kafka() {
    install_programs java
    install_jars kafka
}

# The console's tests drive the system's browser. conda-forge has no Chromium, so without root it can't be fetched.
install_chromium() {
    if command -v chromium chromium-browser google-chrome >/dev/null; then
        return
    fi
    if ((EUID == 0)) && command -v apt-get >/dev/null; then
        echo "Installing Chromium with apt-get" >&2
        apt-get update --quiet >&2
        DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends chromium fonts-liberation >&2
    else
        echo "error: the console's tests need chromium, chromium-browser or google-chrome on the PATH" >&2
        echo "Install one with your package manager, as by: sudo apt-get install chromium" >&2
        exit 1
    fi
}

# Builds the workspace with the given cargo flags. Always all of it: a subset would rebuild with other features.
build() {
    (cd "$root" && cargo build --workspace --locked "$@")
}
