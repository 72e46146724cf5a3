#!/usr/bin/env bash
# Runs the tests against a jar, by default that of build.sh. They need baton on the PATH, and JUnit 4 in $JUNIT.
set -euo pipefail
here=$(dirname "$0")
classpath=${1:-$here/target/baton.jar}:${JUNIT:-/usr/share/java/junit4.jar}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

javac -J-XX:TieredStopAtLevel=1 --release 17 -encoding UTF-8 -cp "$classpath" \
	-d "$work" "$here"/src/test/java/io/github/baton/baton/*.java
# With only one thread, as on two cores, futures would not use the common pool.
java -XX:TieredStopAtLevel=1 -Djava.util.concurrent.ForkJoinPool.common.parallelism=2 \
	-cp "$classpath:$work" org.junit.runner.JUnitCore io.github.baton.baton.{Baton,StandIn}Test
