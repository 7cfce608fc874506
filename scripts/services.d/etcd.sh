# shellcheck shell=bash disable=SC2154
# Debian's etcd, as a cluster of one.

etcd_home=$cache/etcd

etcd_install() {
    command -v etcd >/dev/null || fetch "$etcd_home" etcd_fetch
}

etcd_fetch() { apt_unpack etcd-server; }

etcd_prepare() { publish_secure "ETCD_ENDPOINTS=https://127.0.0.1:$(port etcd_tls)"; }

etcd_launch() {
    local client peer
    client=http://127.0.0.1:$(port etcd)
    peer=http://127.0.0.1:$(port etcd_peer)
    detach etcd "$(command -v etcd || echo "$etcd_home/usr/bin/etcd")" --name weir --data-dir data \
        --cert-file "$dir/tls/server.crt" --key-file "$dir/tls/server.key" \
        --listen-client-urls "$client,https://127.0.0.1:$(port etcd_tls)" --advertise-client-urls "$client" \
        --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" --initial-cluster "weir=$peer"
}

etcd_answers() {
    [[ $(curl -fsS --noproxy '*' -m 2 "http://127.0.0.1:$(port etcd)/health") == *'"health":"true"'* ]]
}

etcd_export() { echo "export WEIR_ETCD_ENDPOINTS=http://127.0.0.1:$(port etcd)"; }
