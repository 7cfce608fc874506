# shellcheck shell=bash disable=SC2154
# The ClickHouse engine from its makers' chDB library, since Debian's server dates from 2018.

clickhouse_version=26.7.3-stable.1
clickhouse_sha256=c0d32b129e988f2b9a9a31c9141aecf5e1e2453f9a079efc4d36ab8e3f92b2ad
clickhouse_home=$cache/clickhouse-$clickhouse_version

clickhouse_install() {
    need python3 python3
    fetch "$clickhouse_home" clickhouse_fetch
}

clickhouse_fetch() {
    [[ $(uname -m) == x86_64 ]] || die "this ClickHouse build is for x86-64 only. Start the other services by name."
    need npm npm
    npm pack --loglevel error --cache npm-cache "@chdb/lib-linux-x64-gnu@$clickhouse_version" >/dev/null
    sha256sum --check --quiet <<<"$clickhouse_sha256  chdb-lib-linux-x64-gnu-$clickhouse_version.tgz"
    mkdir out
    tar -xzf chdb-*.tgz -C out --strip-components 1 --no-same-owner package/libchdb.so
}

clickhouse_prepare() {
    cd "$dir/clickhouse" || return
    chmod 700 .
    cp "$helpers/clickhouse-config.xml" config.xml
    sed "s/@PASSWORD@/$password/" "$helpers/clickhouse-users.xml" >users.xml
    publish_secure "CLICKHOUSE_URL=https://weir:$password@127.0.0.1:$(port clickhouse_tls)"
}

clickhouse_launch() {
    detach clickhouse python3 "$helpers/clickhouse.py" "$clickhouse_home/libchdb.so" \
        "$(port clickhouse)" "$(port clickhouse_tls)" "$dir/tls/server.pem"
}

clickhouse_answers() { curl -fsS --noproxy '*' -m 2 -d "SELECT 1" "$(clickhouse_url)"; }

clickhouse_export() { echo "export WEIR_CLICKHOUSE_URL=$(clickhouse_url)"; }

clickhouse_url() { echo "http://weir:$password@127.0.0.1:$(port clickhouse)"; }
