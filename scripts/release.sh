#!/usr/bin/env bash
# Makes the release archives, each with a .sha256 file, and prints their paths. An archive holds what `cmake --install`
# gives, and the licence notices of what is linked in.
#
# usage: scripts/release.sh [--for SYSTEM]... [FOLDER]
#   SYSTEM  windows-x86_64, linux-x86_64 or linux-aarch64: all three by default. They need x86-64 Debian and micromamba
#           native: this Linux machine, with its own compilers. That archive needs libraries as new as this machine's
#   FOLDER  the default is target/dist
set -euo pipefail
# shellcheck source=scripts/setup.sh
. "$(dirname "$0")/setup.sh"
# shellcheck source=scripts/cross.sh
. "$ROOT/scripts/cross.sh"

systems=()
while [[ $# -ge 2 && $1 = --for ]]; do
  [ "$2" = native ] || rust_target "$2" >/dev/null
  systems+=("$2")
  shift 2
done
[[ $# -le 1 && ${1:-} != -* ]] || { usage && exit 2; }
[ ${#systems[@]} -gt 0 ] || systems=(windows-x86_64 linux-x86_64 linux-aarch64)

own_target=$(dirname "$(dirname "$LIBRARY")")
folder=$(realpath -m "${1:-$own_target/dist}")
version=$(sed -n '0,/^version = /s/^version = "\(.*\)"/\1/p' "$ROOT/Cargo.toml")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# add_msvc_imports PREFIX: the import library in the form that Microsoft's linker expects.
add_msvc_imports() {
  {
    printf '%s\n' 'LIBRARY geist_vk.dll' EXPORTS
    llvm-readobj --coff-exports "$1/bin/geist_vk.dll" | sed -n 's/^ *Name: //p'
  } >"$work/geist_vk.def"
  rust-lld -flavor link -machine:x64 -def:"$work/geist_vk.def" -out:"$1/lib/geist_vk.lib"
}

# fill SYSTEM PREFIX
fill() (
  local options=(-DGEIST_VK_CARGO_TARGET_DIR="$own_target") notices=()
  if [ "$1" != native ]; then
    use_toolchain "$1"
    options=("${CMAKE_TOOLCHAIN[@]}" -DGEIST_VK_CARGO="$(command -v cargo)" -DGEIST_VK_CARGO_TARGET_DIR="$CARGO_TARGET_DIR"
      -DGEIST_VK_RUST_TARGET="$CARGO_BUILD_TARGET")
    notices=(--target "$CARGO_BUILD_TARGET" --static-gcc)
  fi
  cmake -S "$ROOT" -B "$work/build-$1" --log-level=WARNING -DCMAKE_INSTALL_LIBDIR=lib "${options[@]}"
  cmake --build "$work/build-$1"
  cmake --install "$work/build-$1" --prefix "$2"
  if [ "$1" = windows-x86_64 ]; then
    add_msvc_imports "$2"
    notices+=(--mingw /usr/share/doc/mingw-w64-x86-64-dev/copyright)
  fi
  python3 "$ROOT/scripts/notices.py" "${notices[@]}" >"$2/share/doc/geist-vk/THIRD-PARTY-NOTICES.txt"
)

have cmake || need_python base
mkdir -p "$folder"
cd "$work"
for system in "${systems[@]}"; do
  name=geist-vk-$version-${system/native/linux-$(uname -m)}
  say "Building $name"
  fill "$system" "$work/$name" >&2
  if [ "$system" = windows-x86_64 ]; then
    archive=$name.zip
    python3 -m zipfile --create "$archive" "$name"
  else
    archive=$name.tar.gz
    tar --sort=name --owner=0 --group=0 --numeric-owner -czf "$archive" "$name"
  fi
  sha256sum "$archive" >"$archive.sha256"
  mv "$archive" "$archive.sha256" "$folder/"
  rm -r "$name"
  echo "$folder/$archive"
done
