#!/bin/sh
# Writes random secrets to .env beside this script, where Compose reads them. Those that are there already stay.
set -eu
umask 077
file=$(dirname -- "$0")/.env

add() {
  grep -qs "^$1=" "$file" && return
  # The file's last line may lack its end.
  [ ! -s "$file" ] || [ -z "$(tail -c 1 "$file")" ] || echo >>"$file"
  echo "$1=${2:-}$(od -An -N20 -tx1 /dev/urandom | tr -d ' \n')" >>"$file"
}

# E2B's SDKs accept only keys of this shape.
add SNAPYARD_API_KEY e2b_
add SNAPYARD_CLUSTER_SECRET
add SNAPYARD_P2P_SECRET
add MINIO_ROOT_PASSWORD
echo "The secrets are in $file."
