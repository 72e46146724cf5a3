#!/usr/bin/env bash
# Builds baton.jar with the JDK alone, in target/ or in the folder given.
set -euo pipefail
here=$(dirname "$0")
out=${1:-$here/target}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

javac -J-XX:TieredStopAtLevel=1 --release 17 -encoding UTF-8 \
	-d "$work/jar" "$here"/src/main/java/io/github/baton/baton/*.java
metadata=$work/jar/META-INF/maven/io.github.baton/baton
mkdir -p "$metadata" "$out"
cp "$here/pom.xml" "$metadata"
cp "$here/../../LICENSE" "$work/jar/META-INF"
echo 'Automatic-Module-Name: io.github.baton.baton' >"$work/manifest"
jar --create --file "$out/baton.jar" --manifest "$work/manifest" -C "$work/jar" .
