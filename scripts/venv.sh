# Sourced by the scripts beside it, from the project's root.

# prepare_venv DIRECTORY PIP_ARGUMENT...
# Create the environment and install into it, unless that was done since setup.cfg last changed.
prepare_venv() {
    local venv=$1
    shift
    if [[ $venv/ready -nt setup.cfg && -x $venv/bin/python ]]; then
        return
    fi
    local python
    python=$(find_python)
    echo "Setting up $venv ..." >&2
    "$python" -m venv --clear "$venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
    touch "$venv/ready"
}

# 3.11 comes first because the oldest pinned versions have wheels for it.
find_python() {
    local python
    for python in ${PYTHON:-python3.11 python3.12 python3 python3.13 python3.14 python}; do
        if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$python"
            return
        fi
    done
    echo "Python 3.11 or later is needed, with its venv module. Set PYTHON to its path." >&2
    return 1
}

# find_newest_python MAIN_PYTHON
# Print the newest Python on PATH or among pyenv's versions. Each is asked, since a shim may not run.
find_newest_python() {
    local ask='import sys; assert sys.version_info[3] == "final"; print("%d%03d" % sys.version_info[:2])'
    local newest=$PWD/$1 best python version
    best=$("$newest" -c "$ask") || best=0
    while read -r python; do
        version=$("$python" -c "import ensurepip; $ask" 2>/dev/null </dev/null) || continue
        if ((version > best)); then
            newest=$python best=$version
        fi
    done < <(
        compgen -c python3 | grep -xE 'python3(\.[0-9]+)?' | sort -u
        printf '%s\n' "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.*[0-9]/bin/python
    )
    if [[ $newest == "$PWD/$1" ]]; then
        echo "No Python newer than $("$newest" -V) was found, so no test runs on a newer one." >&2
    fi
    "$newest" -c 'import sys; print(sys.executable)'
}
