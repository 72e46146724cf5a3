#!/usr/bin/env bash
# Installs the servers and foreign clients that the tests need and this machine lacks.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin

# Debian has neither of these servers. They go to .tools/, under the first package's name.
conda() { # the tests that need them, a program, conda-forge packages
	local prefix=$PWD/.tools/${3%%=*}
	if [[ -x $prefix/bin/$2 ]]; then
		return
	elif command -v micromamba >/dev/null; then
		echo "Installing from conda-forge, in .tools/: ${*:3}"
		micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "${@:3}"
	else
		echo "The $1 tests are left out: they need $2. Put micromamba on the PATH, and make test installs it." >&2
		[[ -z ${CI-} ]] || exit 1
	fi
}
conda Kubernetes kube-apiserver kubernetes-server=1.34.3 kubernetes-client
conda S3 minio minio-server
conda "Python lint" mypy ruff=0.16.9 mypy=2.3.0

missing=()
need() { # Debian package, then a command that succeeds if it is there
	local package=$1
	shift
	"$@" >/dev/null 2>&1 || missing+=("$package")
}
has_postgres() { command -v initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb'; }

need gcc command -v cc # for the race detector
need git command -v git
need promtool test -x .tools/promtool -o -n "$(command -v promtool)"
need groff-base command -v groff
need libdigest-sha-perl command -v shasum
need redis-server command -v redis-server
need postgresql has_postgres
need pgbouncer command -v pgbouncer
need mariadb-server command -v mariadbd
need etcd-server command -v etcd
need zookeeper test -e /usr/share/java/zookeeper.jar
need default-jdk-headless command -v javac
need libcurator-recipes-java test -e /usr/share/java/curator-recipes.jar
need junit4 test -e /usr/share/java/junit4.jar
need checkstyle command -v checkstyle
need npm command -v npm
need python3-pip /usr/bin/python3 -c 'import setuptools, wheel, pip' # setuptools fails after pip
need python3-redis /usr/bin/python3 -c 'import redis'
need python3-kazoo /usr/bin/python3 -c 'import kazoo'

install_missing() {
	if ! command -v apt-get >/dev/null; then
		echo "The tests need what these Debian packages hold: ${missing[*]}" >&2
		echo "Install them, or run the tests that need no server: go test -short ./..." >&2
		exit 1
	fi
	echo "Installing with apt-get: ${missing[*]}"
	echo "Debian may start some as system services. The tests do not use those; they start their own."
	root=()
	((EUID == 0)) || root=(sudo)
	"${root[@]}" apt-get update -qq

	# Up to Debian 12, promtool is in Prometheus's package, which starts a service. So it is only unpacked.
	if [[ " ${missing[*]} " == *" promtool "* ]] && ! apt-cache show promtool 2>/dev/null | grep -q .; then
		download=$(mktemp -d)
		trap 'rm -rf "$download"' EXIT
		(cd "$download" && apt-get download -qq prometheus && dpkg-deb -x prometheus_*.deb .)
		mkdir -p .tools/
		mv "$download/usr/bin/promtool" .tools/
		read -ra missing <<<"${missing[*]/promtool/}"
		((${#missing[@]})) || return 0
	fi
	"${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}
((${#missing[@]} == 0)) || install_missing

# The Node client's compiler and linter.
if [[ ! clients/node/node_modules/.package-lock.json -nt clients/node/package-lock.json ]]; then
	echo "Installing from npm, in clients/node/node_modules/"
	npm ci --prefix clients/node --no-audit --no-fund
fi
