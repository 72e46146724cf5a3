#!/usr/bin/env bash
# Checks all the repository's Java with the compiler's warnings and Checkstyle. It needs JUnit 4 in $JUNIT.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mapfile -t sources < <(find clients/java/src examples/java test/clients bench -name '*.java')

# Debian's jars name others that may be absent, hence -path.
javac -J-XX:TieredStopAtLevel=1 --release 17 -encoding UTF-8 -Xlint:all,-path -Xdoclint:all,-missing -Werror \
	-cp "${JUNIT:-/usr/share/java/junit4.jar}" -d "$work" "${sources[@]}"
checkstyle -c clients/java/checkstyle.xml "${sources[@]}"
