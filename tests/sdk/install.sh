# shellcheck shell=bash
# Shared by `run` and `lint`. Each set of pins gets a directory in the cache, named after
# its contents, so checkouts with different pins do not disturb each other.

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/weir/sdk

fail() {
    echo "tests/sdk: $1" >&2
    exit 1
}

require() {
    local program
    for program; do
        command -v "$program" >/dev/null || fail "$program is not on PATH. Install it and run again."
    done
}

# Prints the directory that holds pins/$1, and installs it unless an earlier run has.
installed() {
    local pins=$here/pins/$1 installer runtime sum directory
    if [[ -d $pins ]]; then
        installer=install_npm runtime=$(node --version)
    else
        installer=install_pip runtime=$(python3 -c 'import sys; print(sys.base_prefix, sys.version)')
    fi
    sum=$({ echo "$runtime" && find "$pins" -maxdepth 1 -type f -exec cat {} +; } | sort | cksum)
    directory=$cache/${1%.txt}-${sum%% *}
    if [[ ! -e $directory/complete ]]; then
        echo "Installing $1 into $directory" >&2
        rm -rf "$directory"
        mkdir -p "$directory"
        "$installer" "$pins" "$directory" >&2 || fail "$1 could not be installed."
        touch "$directory/complete"
    fi
    echo "$directory"
}

install_pip() {
    python3 -m venv "$2" || fail "python3 has no working venv module (Debian: python3-venv)."
    "$2/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$1"
}

install_npm() {
    cp "$1/package.json" "$1/package-lock.json" "$2" &&
        (cd "$2" && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error)
}
