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

# Puts a Rust toolchain with rustfmt and clippy on PATH, and the C compiler that it links with.
need_rust() {
  have cc || apt_install build-essential
  PATH=$PATH:$HOME/.cargo/bin
  if ! cargo clippy --version >/dev/null 2>&1; then
    [ -x "$tools/rust/bin/cargo" ] || conda_install "$tools/rust" 'rust>=1.95'
    PATH=$tools/rust/bin:$PATH
  fi
}

# The Kafka client links against it.
need_openssl() {
  have pkg-config || apt_install pkg-config
  pkg-config --exists openssl || apt_install libssl-dev
}

# need_program PROGRAM PACKAGE...: puts PROGRAM on PATH, from conda-forge if the machine lacks it.
need_program() {
  have "$1" && return
  [ -x "$tools/$1/bin/$1" ] || conda_install "$tools/$1" "${@:2}"
  PATH=$PATH:$tools/$1/bin
}

need_node() { need_program node 'nodejs>=22'; }

need_go() { need_program go 'go-nocgo>=1.26'; }

# install_once DIR INSTALLER MANIFEST...: copies the manifests into an empty DIR and runs INSTALLER
# there, unless it has already succeeded with the same ones.
install_once() {
  local dir=$1 installer=$2
  shift 2
  cat "$@" | cmp -s - "$dir/installed" && return
  echo "Installing the packages of $1 into $dir" >&2
  rm -rf "$dir"
  mkdir -p "$dir"
  cp --no-preserve=mode "$@" "$dir"
  (cd "$dir" && "$installer" >&2) || fail "could not install the packages of $1"
  cat "$@" >"$dir/installed"
}

# Installers for install_once.

pip_packages() {
  python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
  python3 -m venv . && bin/pip install --quiet --disable-pip-version-check -r requirements.txt
}

npm_packages() {
  local verb=install
  [ ! -f package-lock.json ] || verb=ci
  npm "$verb" --ignore-scripts --no-audit --no-fund --loglevel=error
}

maven_packages() {
  have mvn || apt_install maven
  mvn --quiet --batch-mode dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory=libs
}

# python_linter ruff|mypy ARGUMENT...
python_linter() {
  local dir=$tools/python-linters
  [ -x "$dir/bin/mypy" ] || conda_install "$dir" ruff mypy
  "$dir/bin/$1" "${@:2}"
}

lint_python() {
  python_linter ruff check --quiet --no-cache "$@"
  python_linter ruff format --quiet --no-cache --check "$@"
}

type_check_python() { python_linter mypy --strict --no-error-summary --cache-dir=/dev/null "$@"; }

# lint_java JAR_DIR FILE...
lint_java() (
  classes=$(mktemp -d)
  trap 'rm -rf "$classes"' EXIT
  # Some jars name others that they do not need, which `path` would warn of.
  javac -Xlint:all,-path -Werror -proc:none -cp "$1/*" -d "$classes" "${@:2}"
)
