#!/usr/bin/env bash
# Installs or upgrades snapyard as a systemd service. A run that finds nothing to change restarts nothing.
set -euo pipefail
umask 022

here=$(dirname -- "$(realpath -- "$0")")
readonly PACKAGES=(build-essential python3 ca-certificates git qemu-system-x86 fuse3 nftables xz-utils zstd bzip2)
readonly READY_WAIT_SECONDS=120
readonly RELEASES=/opt/snapyard/releases CURRENT=/opt/snapyard/current COMMAND=/usr/local/bin/snapyard
readonly UNIT=/etc/systemd/system/snapyard.service CONFIG=/etc/snapyard/config.toml STATE=/var/lib/snapyard
# It outlasts this run, so that a restart that was put off or cut short is made by the next.
readonly RESTART_DUE=/opt/snapyard/restart-due

usage() {
  cat <<'END'
Usage: install.sh [OPTION]...

  --from SOURCE   a checkout, a git URL[#BRANCH or TAG], or a tarball from npm pack (default: this checkout)
  --no-start      leave the service as it is, running or not
  --root DIR      write under DIR instead of /, and call neither apt nor systemctl
  --uninstall     stop the service and remove the program; settings and data stay
END
}

fail() {
  printf 'error: %s\n%s\n' "$2" "$3" >&2
  exit "$1"
}

read_options() {
  from=$(dirname -- "$here") root='' may_start=true is_uninstall=false
  while (($#)); do
    case $1 in
      --from | --root)
        [[ -n ${2:-} ]] || fail 2 "$1 needs a value." 'See install.sh --help.'
        if [[ $1 == --from ]]; then from=$2; else root=$(realpath -m -- "$2"); fi
        shift
        ;;
      --no-start) may_start=false ;;
      --uninstall) is_uninstall=true ;;
      -h | --help) usage && exit ;;
      *) fail 2 "There is no option $1." 'See install.sh --help.' ;;
    esac
    shift
  done
}

check_host() {
  [[ $EUID == 0 ]] || fail 2 'Installing a service needs root.' 'Run this with sudo.'
  [[ -d /run/systemd/system ]] || fail 6 'systemd is not running here.' 'See docs/deployment.md for other ways.'
  [[ $(uname -m) == x86_64 ]] || fail 6 'The daemon runs only on x86-64.' 'Use such a host.'
}

find_node() {
  local hint='Install Node 20.19 or later, with npm, for the whole system: https://nodejs.org/en/download'
  { type -P node && type -P npm; } >/dev/null || fail 6 'Node or npm is missing.' "$hint"
  node -e 'process.exit(+(process.versions.node.localeCompare("20.19", "en", { numeric: true }) < 0))' ||
    fail 6 "Node $(node --version) is too old." "$hint"
  node=$(type -P node)
  [[ -n $root || ! "$node $(realpath -- "$node")" =~ (^| )/(home|root|tmp)/ ]] ||
    fail 6 "The service cannot see $node, since home folders and /tmp are hidden from it." "$hint"
}

install_packages() {
  type -P apt-get >/dev/null || fail 6 'This script needs apt, as on Debian and Ubuntu.' 'See docs/deployment.md.'
  local name missing=()
  for name in "${PACKAGES[@]}"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed ]] || missing+=("$name")
  done
  ((${#missing[@]})) || return 0
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}"
}

# Sets source to a tarball or a private copy, and release to a name that follows from its content.
fetch_source() {
  if [[ ! -e $from ]]; then
    [[ $from == *://* || $from == *@*:* ]] || fail 3 "$from does not exist." 'Give a checkout, a git URL or a tarball.'
    local url=${from#git+} branch=()
    [[ $url != *'#'* ]] || branch=(--branch "${url##*#}")
    git -c advice.detachedHead=false clone --quiet --depth 1 "${branch[@]}" -- "${url%#*}" "$scratch/clone" ||
      fail 6 'The source could not be cloned.' 'Check the URL, and the branch or tag after #.'
    from=$scratch/clone
  fi
  local archive=$from
  source=$from
  if [[ -d $from ]]; then
    [[ -f $from/package-lock.json ]] || fail 2 "$from is not a checkout." 'Give one, or a tarball, with --from.'
    archive=$scratch/source.tar source=$scratch/source
    tar -cf "$archive" -C "$from" --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner \
      --exclude='./.?*' --exclude=./node_modules --exclude=./dist --exclude='./*.tgz' --exclude=.env .
    mkdir "$source"
    tar -xf "$archive" -C "$source"
  fi
  release=$(sha256sum <"$archive" | cut -c 1-16)
}

install_release() {
  local target=$root$RELEASES/$release
  if [[ ! -d $target ]]; then
    rm -rf -- "$target.new"
    if ! bash "$here/build-release.sh" "$source" "$target.new" >&2; then
      rm -rf -- "$target.new"
      fail 6 'The build failed, and the service is as it was.' 'The output above says why.'
    fi
    mv -T -- "$target.new" "$target"
  fi
  [[ $(readlink -- "$root$CURRENT") != "releases/$release" ]] || return 0
  touch "$root$RESTART_DUE"
  ln -sfn "releases/$release" "$root$CURRENT.new"
  mv -T -- "$root$CURRENT.new" "$root$CURRENT"
}

# Puts a file in place, whole, if it differs.
place() {
  local mode=$1 file=$2 path=$root$3
  ! cmp -s -- "$file" "$path" || return 0
  touch "$root$RESTART_DUE"
  install -D -m "$mode" -- "$file" "$path.new"
  mv -T -- "$path.new" "$path"
}

install_files() {
  local launcher
  launcher=$(<"$here/systemd/snapyard")
  printf '%s\n' "${launcher/exec node/"exec '${node//\'/\'\\\'\'}'"}" >"$scratch/snapyard"
  place 755 "$scratch/snapyard" "$COMMAND"
  place 644 "$here/systemd/snapyard.service" "$UNIT"
  install -d -m 700 -- "$root$STATE" "$root${CONFIG%/*}"
  [[ -e $root$CONFIG ]] || place 600 "$here/systemd/config.toml" "$CONFIG"
  [[ -e $root$STATE/config.toml || -L $root$STATE/config.toml ]] || ln -s "$CONFIG" "$root$STATE/config.toml"
}

start_service() {
  systemctl enable --quiet snapyard.service
  if [[ -e $RESTART_DUE ]]; then systemctl restart snapyard.service; else systemctl start snapyard.service; fi
  local deadline=$((SECONDS + READY_WAIT_SECONDS))
  until "$COMMAND" sandbox ls >/dev/null 2>&1; do
    if ((SECONDS >= deadline)) || systemctl is-failed --quiet snapyard.service; then
      fail 6 'The service has not become ready.' 'See journalctl -u snapyard, and snapyard doctor.'
    fi
    sleep 1
  done
  rm -f "$RESTART_DUE"
  # Only now, since a daemon loads parts of its release for as long as it runs.
  find "$RELEASES" -mindepth 1 -maxdepth 1 ! -name "$release" -exec rm -rf -- {} +
}

uninstall() {
  [[ -n $root || ! -e $UNIT ]] || systemctl disable --quiet --now snapyard.service
  rm -rf -- "$root$UNIT" "$root$COMMAND" "$root/opt/snapyard"
  [[ -n $root ]] || systemctl daemon-reload
  echo "Removed snapyard. Its settings and data stay in $root${CONFIG%/*} and $root$STATE."
}

read_options "$@"
[[ -n $root ]] || check_host
if $is_uninstall; then
  uninstall
  exit
fi
find_node
[[ -n $root ]] || install_packages
scratch=$(mktemp -d)
trap 'rm -rf -- "$scratch"' EXIT
fetch_source
mkdir -p -- "$root$RELEASES"
exec {lock}<"$root$RELEASES"
flock --nonblock "$lock" || fail 4 'Another install is under way.' 'Wait for it to end.'
install_release
install_files
[[ -n $root ]] || systemctl daemon-reload
if [[ -z $root ]] && $may_start; then
  start_service
  echo "snapyard $("$COMMAND" --version) is running. For its API key: sudo snapyard key show"
else
  echo "Installed release $release. The service was not started or restarted."
fi
