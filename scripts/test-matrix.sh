#!/usr/bin/env bash
# Runs the conformance suite on Redis 8, Valkey and MySQL 9 from conda-forge, installed in .tools/.
set -euo pipefail
cd "$(dirname "$0")/.."
command -v micromamba >/dev/null || { echo "make test-matrix needs micromamba on the PATH" >&2; exit 1; }

check() { # conda package, its server program, the name that the tests look for, Go packages
	local prefix=$PWD/.tools/${1%%=*}
	[[ -x $prefix/bin/$2 ]] || micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "$1"
	[[ $2 == "$3" ]] || ln -sf "$2" "$prefix/bin/$3"
	"$prefix/bin/$3" --version
	PATH=$prefix/bin:$PATH go test -race -count=1 -parallel 16 -run Conformance "${@:4}"
}

redis=(./store/redisstore ./store/redlock ./internal/recipe)
check redis-server=8 redis-server redis-server "${redis[@]}"
check valkey-server valkey-server redis-server "${redis[@]}"
check mysql-server=9 mysqld mysqld ./store/mysqlstore
