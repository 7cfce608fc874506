# shellcheck shell=bash
# Sourced by the other scripts: sets `root`, and installs what a build needs.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/weir/target}
export PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin

# need PACKAGE CHECK...: installs the Debian package unless the check succeeds.
need() {
    local package=$1 sudo=()
    shift
    "$@" >/dev/null 2>&1 && return
    if ! command -v apt-get >/dev/null; then
        echo "Install your system's equivalent of Debian's $package, and run this again." >&2
        exit 1
    fi
    [ "$(id -u)" = 0 ] || sudo=(sudo)
    echo "Installing $package" >&2
    [ -n "${has_package_list:-}" ] || "${sudo[@]}" apt-get update -qq >&2
    has_package_list=yes
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "$package" >&2
}

has_rust() {
    local found
    found=$(cargo --version 2>/dev/null | cut -d ' ' -f 2)
    [ -n "$found" ] && printf '%s\n' "$1" "$found" | sort --version-sort --check=quiet
}

need_rust() {
    local version
    version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$root/Cargo.toml")
    has_rust "$version" && return
    if command -v rustup >/dev/null; then
        rustup toolchain install "$version" --profile default --no-self-update >&2
    else
        need curl command -v curl
        need ca-certificates test -d /etc/ssl/certs
        curl --proto '=https' -fsS https://sh.rustup.rs |
            sh -s -- -y --no-modify-path --default-toolchain "$version" >&2
    fi
    export RUSTUP_TOOLCHAIN=$version PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
}

# start_services [SERVICE...]: starts empty ones in `services_dir`, exports their addresses, and
# stops them on exit.
# shellcheck disable=SC2120
start_services() {
    local exports
    services_dir=$(mktemp -d -p "${TMPDIR:-/var/tmp}")
    # PostgreSQL runs as another user if this is root.
    chmod 755 "$services_dir"
    trap '"$root/scripts/services" stop --dir "$services_dir"; rm -rf "$services_dir"' EXIT
    exports=$("$root/scripts/services" start --dir "$services_dir" "$@")
    eval "$exports"
}

need build-essential sh -c 'command -v c++ && command -v make'
need pkg-config command -v pkg-config
need protobuf-compiler command -v protoc
need libprotobuf-dev pkg-config --exists protobuf
need libssl-dev pkg-config --exists openssl
need zlib1g-dev pkg-config --exists zlib
need_rust
