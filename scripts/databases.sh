# Sourced by the scripts beside it, from the project's root.

source scripts/debian.sh

# Put MariaDB's server on PATH. The tests take MySQL's in its place.
prepare_mariadb() {
    prepare_server "mariadbd mysqld" mariadb-server-core mysql-server
}

prepare_pgbouncer() {
    prepare_server pgbouncer pgbouncer pgbouncer
}

# prepare_server PROGRAMS DEBIAN_PACKAGE CONDA_PACKAGE
# Put one of the programs on PATH. Debian's package has the first, and conda-forge's the last. One
# that has to be fetched is kept in a .venv-* folder, so that no change to the system is needed.
prepare_server() {
    local programs=$1 first=${1%% *} last=${1##* } conda
    local home=$PWD/.venv-$first
    if ((EUID == 0)); then
        # A server may refuse root, and the user that runs it instead may not reach this folder.
        home=/var/cache/scrapy-fedfresh/$first
    fi
    export PATH=$PATH:$home/bin:/usr/sbin
    has_server "$programs" && return
    rm -rf "$home"
    (umask 022 && mkdir -p "$home/bin" && fetch_debian "$home" "usr/sbin/$first" "$2" >&2) || true
    for conda in micromamba mamba conda; do
        has_server "$programs" && return
        command -v "$conda" >/dev/null || continue
        echo "Fetching conda-forge's $3 into $home ..." >&2
        rm -f "$home/bin/$first"
        if (umask 022 && "$conda" create --yes --quiet --prefix "$home/conda" \
            --override-channels --channel conda-forge "$3" >&2); then
            ln -sf "../conda/bin/$last" "$home/bin/"
        fi
    done
    has_server "$programs" && return
    echo "The tests need $first. It is not on PATH, and neither apt-get nor micromamba, mamba or" \
        "conda could fetch it. Install it and run this again." >&2
    return 1
}

has_server() {
    local program
    for program in $1; do
        "$program" --version &>/dev/null && return
    done
    return 1
}
