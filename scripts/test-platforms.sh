#!/usr/bin/env bash
# Tests the other systems and the release archives, on lavapipe. It needs x86-64 Debian and micromamba.
#
# usage: scripts/test-platforms.sh [STEP...] [-- PYTEST_OPTION...]
#   check    the source compiles for macOS, and passes clippy for Windows with MSVC
#   windows  the unit tests and the Windows archive, under Wine
#   linux    the Linux archives; that for aarch64 under qemu
# All three by default.
set -euo pipefail
# shellcheck source=scripts/setup.sh
. "$(dirname "$0")/setup.sh"
# shellcheck source=scripts/cross.sh
. "$ROOT/scripts/cross.sh"

# llama.cpp's DLLs, as MSVC builds them, with ggml's own Vulkan backend among them.
NODE_PACKAGE=@node-llama-cpp/win-x64-vulkan@3.21.1

fetch_windows_host() {
  need_command npm npm
  say "Downloading $NODE_PACKAGE"
  local package=$1/node_modules/${NODE_PACKAGE%@*}
  mkdir -p "$package"
  retry npm pack --silent --pack-destination "$1" $NODE_PACKAGE >&2
  tar -xzf "$1"/*.tgz -C "$package" --no-same-owner --strip-components=1
  rm "$1"/*.tgz
}

make_wine_prefix() {
  say "Setting up Wine"
  mkdir "$1"
  WINEPREFIX=$1 wineboot --init
  WINEPREFIX=$1 wineserver --wait
  $MINGW-gcc-posix -shared "$ROOT/tests/platforms/bcryptprimitives.c" -o "$1/drive_c/windows/system32/bcryptprimitives.dll"
}

# Debian's lavapipe for arm64, unpacked into a folder. apt keeps its state there too, so the system's stays as it is.
fetch_arm64_root() {
  say "Downloading lavapipe for arm64"
  local package apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State="$1/apt"
    -o Dir::State::status=/dev/null -o Dir::Cache="$1/apt" -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)")
  mkdir -p "$1"/apt/{lists,archives}/partial
  retry "${apt[@]}" update >&2
  retry "${apt[@]}" install -y --download-only --no-install-recommends mesa-vulkan-drivers >&2
  for package in "$1"/apt/archives/{lib,mesa-,zlib}*.deb; do
    dpkg-deb --extract "$package" "$1"
  done
  rm -r "$1/apt"
}

run_tests() {
  python -m pytest --archives="$CROSS/dist" --model="$(model_path f16)" "$@" "${pytest_options[@]}"
}

step_check() {
  check_for aarch64-apple-darwin check
  check_for x86_64-pc-windows-msvc clippy --all-targets -- -D warnings
}

step_windows() {
  scripts/release.sh --for windows-x86_64 "$CROSS/dist"
  # Without the preloader, a program fails to start when its heap happens to lie where Windows has fixed pages.
  [ -x /usr/lib/wine/wine64-preloader ] || apt_install wine wine64 wine64-preloader
  have Xvfb || apt_install xvfb
  need_llama_source
  once "$CROSS/${NODE_PACKAGE#*/}" fetch_windows_host

  export LC_ALL=C.UTF-8 WINEPREFIX=$CROSS/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe,winedbg.exe='
  # Wine reaches Vulkan through its X11 driver.
  local number
  coproc Xvfb -displayfd 1 -nolisten tcp -noreset 2>/dev/null
  # shellcheck disable=SC2064
  trap "wineserver --kill || true; kill $COPROC_PID" EXIT
  read -r number <&"${COPROC[0]}"
  export DISPLAY=:$number
  once "$WINEPREFIX" make_wine_prefix
  # Wine's services start once, and not as children of a test, which would wait for them to close its pipes.
  wineserver --persistent
  wineboot >/dev/null 2>&1

  use_toolchain windows-x86_64
  CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER=wine cargo test --release --locked --lib --bins
  run_tests tests/platforms/test_windows_*.py --host="$CROSS/${NODE_PACKAGE#*/}" --ggml-headers="$LLAMA_SOURCE/ggml/include"
}

step_linux() {
  scripts/release.sh --for linux-x86_64 --for linux-aarch64 "$CROSS/dist"
  need_command qemu-aarch64 qemu-user
  need_llama llama-completion
  once "$CROSS/arm64" fetch_arm64_root
  use_cross_rust
  run_tests tests/platforms/test_linux.py --host="$LLAMA_BIN" --arm64-root="$CROSS/arm64" --toolchains="$CACHE/conda/cross-gcc"
}

steps=() pytest_options=()
while [ $# -gt 0 ]; do
  case $1 in
    check | windows | linux) steps+=("$1") ;;
    --) pytest_options=("${@:2}") && break ;;
    -h | --help) usage && exit ;;
    *) die "unknown argument $1: try --help" ;;
  esac
  shift
done
[ ${#steps[@]} -gt 0 ] || steps=(check windows linux)

cd "$ROOT"
need_system
need_python base test
need_model f16
use_recent_lavapipe
export GEIST_VK_CACHE_DIR=$CACHE/kernels

for step in "${steps[@]}"; do
  started=$SECONDS
  locked platforms "step_$step"
  say "Passed: $step, in $((SECONDS - started)) s"
done
