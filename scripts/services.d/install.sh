# shellcheck shell=bash disable=SC2154
# Fetches programs: Debian packages into the system, everything else into the cache.

install_services() {
    local service
    mkdir -p "$cache"
    (
        flock 9
        # Whatever is here was left by an interrupted download.
        rm -rf "$cache/partial"
        need curl curl
        need openssl openssl
        need pgrep procps
        for service; do "${service}_install"; done
    ) 9>"$cache/install.lock" >&2 </dev/null
}

# fetch TARGET FUNCTION: FUNCTION builds ./out in a scratch directory. It becomes TARGET
# by a rename, so a TARGET that exists is complete.
fetch() {
    [[ -e $1 ]] && return
    say "fetching ${1##*/}"
    mkdir "$cache/partial"
    (cd "$cache/partial" || exit; "$2")
    mv "$cache/partial/out" "$1"
    rm -rf "$cache/partial"
}

# need PROGRAM PACKAGE
need() {
    command -v "$1" >/dev/null || apt_install "$2"
}

apt_install() {
    say "installing Debian's $1"
    if ! { apt_update && as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends -o DPkg::Lock::Timeout=120 "$1"; }; then
        die "could not install the package $1. Install it and try again."
    fi
}

# apt_unpack PACKAGE...: unpacks into ./out the first that can be had. Installing it would
# start and enable a system service.
apt_unpack() {
    apt_download "$@" 2>/dev/null || { apt_update && apt_download "$@"; } ||
        die "could not fetch the package $1. Install it and try again."
    dpkg-deb --extract ./*.deb out
}

apt_download() {
    local package
    for package; do apt-get download -qq -o APT::Sandbox::User=root "$package" && return; done
}

apt_update() {
    command -v apt-get >/dev/null && as_root apt-get update -qq
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}
