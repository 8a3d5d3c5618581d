# Sourced by the scripts beside it, from the project's root.

source scripts/debian.sh

# Put a redis-server of version 7 or later on PATH. One that has to be fetched is kept in
# .venv-redis, so that neither root nor a change to the system is needed.
prepare_redis() {
    local home=$PWD/.venv-redis fetch
    if is_recent_redis redis-server; then
        return
    fi
    for fetch in fetch_debian_redis fetch_conda_redis; do
        if is_recent_redis "$home/bin/redis-server"; then
            break
        fi
        rm -rf "$home"
        mkdir -p "$home/bin"
        "$fetch" "$home" >&2 || true
    done
    if ! is_recent_redis "$home/bin/redis-server"; then
        echo "Redis 7 or later is needed. There is no such redis-server on PATH, and neither" \
            "apt-get nor micromamba, mamba or conda could fetch one." \
            "Install it (such as with 'brew install redis') and run this again." >&2
        return 1
    fi
    export PATH=$home/bin:$PATH
}

is_recent_redis() {
    [[ $("$1" --version 2>/dev/null) =~ v=([0-9]+) ]] && ((BASH_REMATCH[1] >= 7))
}

fetch_debian_redis() {
    fetch_debian "$1" usr/bin/redis-server redis-server redis-tools
}

fetch_conda_redis() {
    local home=$1 conda
    for conda in micromamba mamba conda; do
        command -v "$conda" >/dev/null || continue
        echo "Fetching conda-forge's redis-server into $home ..."
        if "$conda" create --yes --quiet --prefix "$home/conda" \
            --override-channels --channel conda-forge "redis-server>=7"; then
            ln -s ../conda/bin/redis-server "$home/bin/redis-server"
            return
        fi
    done
}
