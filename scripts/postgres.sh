# Sourced by the scripts beside it, from the project's root.

source scripts/debian.sh

# Put PostgreSQL's initdb and postgres on PATH. Ones that have to be fetched are kept in
# .venv-postgres, so that neither root nor a change to the system is needed.
prepare_postgres() {
    local home=$PWD/.venv-postgres programs fetch
    if ((EUID == 0)); then
        # The server refuses root, and the user that runs it instead may not reach this folder.
        home=/var/cache/scrapy-fedfresh/postgres
    fi
    # Debian keeps them off PATH.
    for programs in "$(dirname "$(command -v initdb)")" /usr/lib/postgresql/*/bin; do
        if has_postgres "$programs"; then
            export PATH=$PATH:$programs
            return
        fi
    done
    for fetch in fetch_debian_postgres fetch_conda_postgres; do
        if has_postgres "$home/bin"; then
            break
        fi
        rm -rf "$home"
        (umask 022 && mkdir -p "$home/bin" && "$fetch" "$home" >&2) || true
    done
    if ! has_postgres "$home/bin"; then
        echo "PostgreSQL is needed. There is no initdb on PATH, and neither apt-get nor" \
            "micromamba, mamba or conda could fetch one." \
            "Install it (such as with 'brew install postgresql') and run this again." >&2
        return 1
    fi
    export PATH=$home/bin:$PATH
}

has_postgres() {
    "$1/initdb" --version &>/dev/null && "$1/postgres" --version &>/dev/null
}

fetch_debian_postgres() {
    fetch_debian "$1" "usr/lib/postgresql/*/bin/initdb usr/lib/postgresql/*/bin/postgres" postgresql
}

fetch_conda_postgres() {
    local home=$1 conda
    for conda in micromamba mamba conda; do
        command -v "$conda" >/dev/null || continue
        echo "Fetching conda-forge's postgresql into $home ..."
        if "$conda" create --yes --quiet --prefix "$home/conda" \
            --override-channels --channel conda-forge postgresql; then
            ln -s ../conda/bin/{initdb,postgres} "$home/bin/"
            return
        fi
    done
}
