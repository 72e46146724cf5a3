#!/usr/bin/env bash
# Runs the conformance suite on the oldest supported and the newest servers from conda-forge, which
# it installs in .tools/, or in $TOOLS. The first argument, such as 'redis|valkey', picks some of
# them. The rest are the go test command, which make test-matrix gives.
set -euo pipefail
cd "$(dirname "$0")/.."
command -v micromamba >/dev/null || { echo "make test-matrix needs micromamba on the PATH" >&2; exit 1; }
wanted=${1:-.} gotest=("${@:2}") failed=()
((${#gotest[@]})) || exec make test-matrix ONLY="$wanted"

# check PACKAGE=VERSION PROGRAM NAME EDIT GO_PACKAGE...
# The tests look for the program under NAME. EDIT is a sed script that turns their flags,
# one to a line, into those that this version knows.
check() {
	[[ $1 =~ $wanted ]] || return 0
	local prefix=${TOOLS:-$PWD/.tools}/${1/=/-}
	[[ -x $prefix/bin/$2 ]] || micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "$1"
	rm -rf "$prefix/path"
	cp -rs "$prefix/bin" "$prefix/path"
	rm -f "$prefix/path/$3"
	cat >"$prefix/path/$3" <<-END
		#!/usr/bin/env bash
		mapfile -t flags < <(printf '%s\n' "\$@" | sed -E '$4')
		exec "$prefix/bin/$2" "\${flags[@]}"
	END
	chmod +x "$prefix/path/$3"
	"$prefix/bin/$2" --version
	PATH=$prefix/path:$PATH "${gotest[@]}" -count=1 -run 'Conformance|ReplicaWithoutReadOnly' "${@:5}" || failed+=("$1")
}

redis=(./store/redisstore ./store/redlock ./internal/redis/singlekey)
check redis-server=6.2.5 redis-server redis-server '' "${redis[@]}"
check redis-server=8 redis-server redis-server '' "${redis[@]}"
check valkey-server=9.0.3 valkey-server redis-server '' "${redis[@]}"
check postgresql=10.6 initdb initdb '/^--wal-segsize/d; s/--no-sync/--nosync/' ./store/pgstore
check postgresql=18 initdb initdb '' ./store/pgstore
check mysql-server=8.0.19 mysqld mysqld '' ./store/mysqlstore
check mysql-server=9 mysqld mysqld '' ./store/mysqlstore
check etcd=3.4.3 etcd etcd '/^--unsafe-no-fsync/d' ./store/etcdstore

((${#failed[@]} == 0)) || { echo "failed on: ${failed[*]}" >&2; exit 1; }
