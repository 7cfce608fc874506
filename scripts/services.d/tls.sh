# shellcheck shell=bash disable=SC2154
# A throwaway CA, and the one certificate that every service of the set presents.

make_certificates() {
    local log request=(
        openssl req -x509 -config /dev/null -days 365 -nodes
        -newkey ec -pkeyopt ec_paramgen_curve:prime256v1
    )
    mkdir -m 700 "$dir/tls"
    log=$(
        exec 2>&1
        "${request[@]}" -subj "/CN=Weir test CA" -keyout "$dir/tls/ca.key" -out "$dir/ca.pem" \
            -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign &&
            "${request[@]}" -subj /CN=localhost -keyout "$dir/tls/server.key" -out "$dir/tls/server.crt" \
                -CA "$dir/ca.pem" -CAkey "$dir/tls/ca.key" -addext basicConstraints=CA:FALSE \
                -addext extendedKeyUsage=serverAuth -addext subjectAltName=IP:127.0.0.1,DNS:localhost
    ) || die "could not make certificates, which takes OpenSSL 3: $log"
    # Without its key the CA can vouch for nothing else.
    rm "$dir/tls/ca.key"
    cat "$dir/tls/server.key" "$dir/tls/server.crt" >"$dir/tls/server.pem"
    publish_secure "CA_FILE=$dir/ca.pem"
}

publish_secure() { printf '%s\n' "$@" >>"$dir/secure.env"; }
