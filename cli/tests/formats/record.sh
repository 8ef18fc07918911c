#!/usr/bin/env bash
# Records a state folder of a new format, which every later release must open (tests/it/crash/formats.rs).
# Usage: record.sh DEBUG_BINARY FORMAT. A folder that has been released is never recorded again.
# The store keeps the scenario's path, so run a copy of this in a folder whose name may be published.
set -euo pipefail
plumbline=$(realpath "$1")
cd "$(dirname "$0")"
mkdir "$2" "$2/sources"
cd "$2"
export PLUMBLINE_STATE=state PLUMBLINE_BACKEND=in-process

echo "a page" > sources/page
cat > lab.sdl.yaml <<'YAML'
name: lab
nodes:
  lan: {type: switch}
  web: {type: compute, os: linux, source: base}
infrastructure:
  lan: {properties: {cidr: 10.1.0.0/24, gateway: 10.1.0.1, internal: true}}
  web: {links: [lan]}
content:
  flag: {type: file, target: web, path: /flag, sensitive: true, text: not-a-real-secret}
  page: {type: file, target: web, path: /page, source: page}
YAML

"$plumbline" apply lab.sdl.yaml --range gone
"$plumbline" destroy gone --yes
"$plumbline" apply lab.sdl.yaml
"$plumbline" checkpoint lab
if PLUMBLINE_FAULT="fail:before commit the range's new state" "$plumbline" restart lab web; then
    echo "the restart was to fail; use a debug build" >&2
    exit 1
fi
"$plumbline" pool create warm lab.sdl.yaml --size 1
"$plumbline" token create keeper --role operator > /dev/null
printf 'name\nAda\n' > roster.csv
"$plumbline" class create net lab.sdl.yaml --roster roster.csv > /dev/null
"$plumbline" snapshot lab > snapshot.json
python3 -c "import sqlite3; sqlite3.connect('state/plumbline.db').execute('pragma wal_checkpoint(truncate)')"
rm -rf state/locks state/plumbline.reserve state/plumbline.db-*
