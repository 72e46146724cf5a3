#!/usr/bin/env bash
# Lists the changes to the exported API of baton and its adapters since a commit, by default the released one,
# and fails on those that break programs.
set -euo pipefail
cd "$(dirname "$0")/.."
base=${1:-$(sed -n 's/^const Commit = "\(.*\)"$/\1/p' test/released/released.go)}

tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT
GOBIN=$tmp go install golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5
mkdir "$tmp/base"
git archive "$base" | tar -x -C "$tmp/base"

broken=
for dir in . $(git ls-tree -d --name-only "$base" contrib/); do
	module=$(go list -C "$tmp/base/$dir" -m)
	(cd "$tmp/base/$dir" && "$tmp/apidiff" -m -w "$tmp/old" "$module")
	(cd "$dir" && "$tmp/apidiff" -m -w "$tmp/new" "$module")
	"$tmp/apidiff" -m "$tmp/old" "$tmp/new" 2>"$tmp/notes" >"$tmp/report" || { cat "$tmp/notes" >&2; exit 1; }
	echo "$module"
	sed 's/^/  /' "$tmp/report"
	if grep -q '^Incompatible changes' "$tmp/report"; then
		broken+=" $module"
	fi
done

if [[ $broken ]]; then
	printf '\nThe incompatible changes break programs written for %s, in:%s\n' "$base" "$broken" >&2
	exit 1
fi
printf '\nThe API is compatible with %s.\n' "$base"
