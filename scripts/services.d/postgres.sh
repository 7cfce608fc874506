# shellcheck shell=bash disable=SC2154
# Debian's PostgreSQL, with a password and TLS.

postgres_bin() {
    local server
    server=$(compgen -G '/usr/lib/postgresql/*/bin/postgres' | sort -V | tail -n 1) && echo "${server%/*}"
}

postgres_install() {
    local setting=/etc/postgresql-common/createcluster.d/weir-services.conf
    postgres_bin >/dev/null && return
    say "PostgreSQL is missing (the package postgresql)"
    apt_install postgresql-common
    # Left alone, the package creates a system-wide cluster and starts it.
    (
        trap 'as_root rm -f "$setting"' EXIT
        as_root mkdir -p "${setting%/*}"
        echo "create_main_cluster = false" | as_root tee "$setting" >/dev/null
        apt_install postgresql
    )
}

# PostgreSQL refuses to run as root, and its own user may have no way into root's home.
# So it is handed its directory as an open descriptor, and knows it by this name.
postgres_dir=/proc/self/fd/9
postgres_run=(sh -c 'exec 9<. && cd / && exec "$@"' sh)
if ((EUID == 0)); then postgres_run+=(setpriv --reuid postgres --regid postgres --init-groups); fi

postgres_prepare() {
    cd "$dir/postgres" || return
    chmod 700 .
    install -m 600 ../tls/server.pem server.pem
    echo "$password" >password
    if ((EUID == 0)); then chown -R postgres: .; fi
    "${postgres_run[@]}" "$(postgres_bin)/initdb" --pgdata "$postgres_dir/data" --no-sync --no-instructions \
        --username weir --pwfile "$postgres_dir/password" --auth scram-sha-256 --encoding UTF8 --locale C || return
    cat >>data/postgresql.conf <<END
listen_addresses = '127.0.0.1'
port = $(port postgres)
unix_socket_directories = ''
ssl = on
ssl_cert_file = '../server.pem'
ssl_key_file = '../server.pem'
# The default would leave files in /dev/shm after a kill.
dynamic_shared_memory_type = mmap
END
    "${postgres_run[@]}" "$(postgres_bin)/postgres" --single -F -D "$postgres_dir/data" -c exit_on_error=on \
        postgres <<<"CREATE DATABASE weir"
}

postgres_launch() {
    # A killed server that nobody has reaped would pass for the owner of this lock.
    rm -f "$dir/postgres/data/postmaster.pid"
    detach postgres "${postgres_run[@]}" "$(postgres_bin)/postgres" -D "$postgres_dir/data"
}

postgres_answers() { PGCONNECT_TIMEOUT=2 "$(postgres_bin)/psql" -X -c "SELECT 1" "$(postgres_url)"; }

postgres_export() { echo "export WEIR_POSTGRES_URL=$(postgres_url)"; }

postgres_url() { echo "postgres://weir:$password@127.0.0.1:$(port postgres)/weir"; }
