# shellcheck shell=bash disable=SC2154
# Debian's promtool, which tests the rules in deploy/prometheus. It is no service.

promtool_home=$cache/promtool

promtool_install() {
    command -v promtool >/dev/null || fetch "$promtool_home" promtool_fetch
}

# Debian 12 has it only in the server's package.
promtool_fetch() {
    apt_unpack promtool prometheus
    [[ -x out/usr/bin/promtool ]] || die "the package has no promtool. Install it and try again."
}

promtool_path() { command -v promtool || echo "$promtool_home/usr/bin/promtool"; }
