# shellcheck shell=bash disable=SC2154
# Starts, watches and ends the process behind a NAME.

# Generous, since three JVMs may share two cores with a build.
answer_deadline_seconds=180

# detach NAME COMMAND...
detach() {
    local name=$1 pid
    shift
    (
        # A caller that reads a pipe to its end would otherwise wait for the service.
        for fd in /proc/"$BASHPID"/fd/*; do
            fd=${fd##*/}
            if ((fd > 2)); then exec {fd}>&-; fi
        done
        cd "$dir/$name" || exit
        exec setsid "$@"
    ) </dev/null >>"$dir/$name.log" 2>&1 &
    pid=$!
    disown "$pid"
    echo "$pid" >"$dir/$name.pid"
    identity "$pid" >"$dir/$name/identity" || die_with_log "$name" "exited at once"
}

# Pids are reused, but not within one boot and one clock tick. Fails for a dead process.
identity() {
    local stat state threads started
    stat=$(cat "/proc/$1/stat" 2>/dev/null) || return
    read -ra stat <<<"${stat##*) }"
    state=${stat[0]} threads=${stat[17]} started=${stat[19]}
    # A zombie's other threads hold its ports and locks until the last one is gone.
    [[ $state != Z || $threads -gt 1 ]] || return
    echo "$1 $started $(</proc/sys/kernel/random/boot_id)"
}

is_running() {
    local now
    [[ -f $dir/$1/identity ]] && now=$(identity "$(<"$dir/$1.pid")") && [[ $now == "$(<"$dir/$1/identity")" ]]
}

await() {
    local deadline=$((SECONDS + answer_deadline_seconds))
    until "${1%-*}_answers" "$1" &>/dev/null; do
        is_running "$1" || die_with_log "$1" "exited"
        ((SECONDS < deadline)) || die_with_log "$1" "did not answer in $answer_deadline_seconds s"
        sleep 0.2
    done
    say "$1 answers"
}

die_with_log() {
    say "$1 $2. Its log ends:"
    tail -n 30 "$dir/$1.log" >&2
    exit 1
}

kill_process() {
    local pid family
    is_running "$1" || return 0
    pid=$(<"$dir/$1.pid")
    # PostgreSQL's children would outlive it and go on serving. Stopped, it forks no more.
    kill -STOP "$pid"
    mapfile -t family < <(echo "$pid"; pgrep -P "$pid")
    kill -KILL "${family[@]}" 2>/dev/null || true
    for pid in "${family[@]}"; do
        await_exit "$pid" || die "process $pid of $1 is still there after SIGKILL"
    done
}

# The data is about to go, so only PostgreSQL is asked: SIGKILL would leak its shared memory.
end_process() {
    if [[ $1 == postgres ]] && is_running "$1"; then
        kill -QUIT "$(<"$dir/$1.pid")"
        await_exit "$(<"$dir/$1.pid")" || true
    fi
    kill_process "$1"
}

await_exit() {
    local deadline=$((SECONDS + 30))
    while identity "$1" >/dev/null; do
        ((SECONDS < deadline)) || return
        sleep 0.05
    done
}
