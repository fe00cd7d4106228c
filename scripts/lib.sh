# Shared by the scripts in this folder.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=${COTENANT_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/cotenant}
export root tools

fail() {
  echo "error: $*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

# conda_install DIR PACKAGE...: installs conda-forge packages under DIR.
conda_install() {
  local dir=$1 installer
  shift
  for installer in micromamba mamba conda; do
    if have "$installer"; then
      echo "Installing $* into $dir" >&2
      "$installer" create --quiet --yes --prefix "$dir" --override-channels -c conda-forge "$@" >&2
      return
    fi
  done
  fail "installing $* needs micromamba, mamba or conda on PATH"
}

# apt_install PACKAGE...: installs the Debian packages that are missing.
apt_install() {
  have apt-get || fail "install these with your package manager: $*"
  local package missing=() sudo=()
  for package in "$@"; do
    dpkg -s "$package" >/dev/null 2>&1 || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  [ "$(id -u)" -eq 0 ] || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq >&2
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" >&2
}

# Puts a Rust toolchain with rustfmt and clippy on PATH.
need_rust() {
  PATH=$PATH:$HOME/.cargo/bin
  if ! cargo clippy --version >/dev/null 2>&1; then
    [ -x "$tools/rust/bin/cargo" ] || conda_install "$tools/rust" 'rust>=1.95'
    PATH=$tools/rust/bin:$PATH
  fi
}
