#!/usr/bin/env bash
# Makes a folder that runs with Node alone: the package and its dependencies. The installer and the image share it.
set -euo pipefail

[[ $# == 2 ]] || { echo 'Usage: build-release.sh SOURCE_FOLDER|PACKAGE.tgz NEW_FOLDER' >&2; exit 2; }
source=$(realpath -- "$1")
release=$(realpath -- "$2")
export JOBS=max npm_config_audit=false npm_config_fund=false npm_config_update_notifier=false

unpack() {
  mkdir "$release"
  tar -xzf "$1" -C "$release" --strip-components=1 --no-same-owner
}

if [[ -f $source ]]; then
  unpack "$source"
  cd "$release"
  # A packed package is built already, and has no lock file.
  npm pkg delete scripts devDependencies
  npm install --omit=dev
else
  # This changes the source folder, so callers give it a copy.
  cd "$source"
  npm ci --include=dev # Its prepare script builds.
  npm pkg delete scripts
  npm pack --silent
  unpack snapyard-*.tgz
  npm prune --omit=dev
  [[ ! -d node_modules ]] || mv node_modules "$release/"
fi
chmod -R go-w,a+rX "$release"
node "$release/dist/snapyard.js" --version
