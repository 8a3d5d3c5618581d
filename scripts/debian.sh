# Sourced by the scripts beside it.

# fetch_debian DIRECTORY PROGRAMS PACKAGE...
# Unpack Debian's packages under the directory, and make a command in its bin/ for each of the
# programs, which are patterns between spaces.
fetch_debian() (
    local home=$1 programs=$2 needed package program
    shift 2
    command -v apt-get >/dev/null || return
    echo "Fetching Debian's $1 into $home ..."
    mkdir -p "$home"/bin "$home"/apt/{lists,cache/archives}/partial
    cd "$home/apt" || return
    # Private package lists, because the system's may be absent or old and only root can renew them.
    local apt=(apt-get -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache")
    "${apt[@]}" update
    # What this system lacks is what an installation would add.
    needed=$("${apt[@]}" --simulate --no-install-recommends install "$@" | awk '$1 == "Inst" { print $2 }')
    "${apt[@]}" download "$@" $needed || return
    for package in *.deb; do
        dpkg-deb --extract "$package" "$home/root" || return
    done
    cd "$home/root" || return
    rm -rf "$home/apt"
    for program in $programs; do
        cat >"$home/bin/${program##*/}" <<WRAPPER
#!/bin/sh
root=\$(dirname "\$0")/../root
for libraries in "\$root"/usr/lib/*-linux-* "\$root"/usr/lib/*-linux-*/pulseaudio "\$root"/lib/*-linux-*; do
    export LD_LIBRARY_PATH="\$libraries\${LD_LIBRARY_PATH:+:\$LD_LIBRARY_PATH}"
done
exec "\$root/$program" "\$@"
WRAPPER
        chmod +x "$home/bin/${program##*/}"
    done
)
