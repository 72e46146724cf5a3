#!/usr/bin/env bash
# Lists the changes to the exported API since a commit, by default the released one, and fails on those
# that break programs.
set -euo pipefail
cd "$(dirname "$0")/.."
base=${1:-$(sed -n 's/^const Commit = "\(.*\)"$/\1/p' test/released/released.go)}
module=$(go list -m)

tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT
GOBIN=$tmp go install golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5
mkdir "$tmp/base"
git archive "$base" | tar -x -C "$tmp/base"
(cd "$tmp/base" && "$tmp/apidiff" -m -w "$tmp/old" "$module")
"$tmp/apidiff" -m -w "$tmp/new" "$module"

"$tmp/apidiff" -m "$tmp/old" "$tmp/new" 2>"$tmp/notes" >"$tmp/report" || { cat "$tmp/notes" >&2; exit 1; }
cat "$tmp/report"

# These name an internal type, which no program outside this module can spell.
for store in mysqlstore pgstore sqlitestore; do
	echo "- ./store/$store.Option: changed from func(*$module/internal/sqlstore.Config) to func(*settings)"
done >"$tmp/accepted"
echo "- ./store/redisstore.config.Settings: changed from $module/internal/redisconn.Settings" \
	"to $module/internal/redis/redisconn.Settings" >>"$tmp/accepted"

awk '/^Incompatible changes/ { on = 1; next } /^Compatible changes/ { on = 0 } on' "$tmp/report" >"$tmp/incompatible"
if grep -vxFf "$tmp/accepted" "$tmp/incompatible" >"$tmp/breaks"; then
	printf '\nThese changes break programs written for %s:\n' "$base" >&2
	cat "$tmp/breaks" >&2
	exit 1
fi
printf '\nThe API is compatible with %s.\n' "$base"
