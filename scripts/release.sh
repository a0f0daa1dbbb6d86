#!/usr/bin/env bash
# Makes the release archive, geist-vk-VERSION-linux-ARCH.tar.gz, and prints its path. It holds what `cmake --install`
# gives, and the licence notices of what is linked in. It needs a C library at least as new as this machine's.
#
# usage: scripts/release.sh [FOLDER]     the default is target/dist
set -euo pipefail
# shellcheck source=scripts/setup.sh
. "$(dirname "$0")/setup.sh"
[[ $# -le 1 && ${1:-} != -* ]] || { usage && exit 2; }

target=$(dirname "$(dirname "$LIBRARY")")
folder=$(realpath -m "${1:-$target/dist}")
version=$(sed -n '0,/^version = /s/^version = "\(.*\)"/\1/p' "$ROOT/Cargo.toml")
name=geist-vk-$version-linux-$(uname -m)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

have cmake || need_python base
{
  cmake -S "$ROOT" -B "$work/build" --log-level=WARNING -DGEIST_VK_CARGO_TARGET_DIR="$target" -DCMAKE_INSTALL_LIBDIR=lib
  cmake --build "$work/build"
  cmake --install "$work/build" --prefix "$work/$name"
} >&2
python3 "$ROOT/scripts/notices.py" >"$work/$name/share/doc/geist-vk/THIRD-PARTY-NOTICES.txt"

mkdir -p "$folder"
tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner -czf "$work/archive" "$name"
mv "$work/archive" "$folder/$name.tar.gz"
echo "$folder/$name.tar.gz"
