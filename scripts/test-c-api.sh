#!/usr/bin/env bash
# Tests the C API and its packages from outside the checkout, on the device that the environment selects.
#
# usage: scripts/test-c-api.sh [STEP...]
#   header   the committed header is what cbindgen generates
#   package  install, move the prefix, and run ffi-tests through find_package, also under AddressSanitizer
#   archive  build the examples against the release archive, through pkg-config
#   git      build the example with FetchContent, from a git URL
# All four by default.
set -euo pipefail
# shellcheck source=scripts/setup.sh
. "$(dirname "$0")/setup.sh"

target=$(dirname "$(dirname "$LIBRARY")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# quietly COMMAND...: shows the output only of a failure.
quietly() { "$@" >"$work/log" 2>&1 || { cat "$work/log" >&2 && die "failed: $*"; }; }

# build SOURCE FOLDER [CMAKE_OPTION...]
build() {
  quietly cmake -S "$1" -B "$2" "${@:3}"
  quietly cmake --build "$2" --parallel "$(nproc)"
}

step_header() { "$ROOT/scripts/generate.sh" --check-header; }

step_package() {
  local prefix="$work/moved prefix" sanitize
  build "$ROOT" "$work/build" -DGEIST_VK_CARGO_TARGET_DIR="$target"
  quietly cmake --install "$work/build" --prefix "$work/prefix"
  mv "$work/prefix" "$prefix"
  rm -r "$work/build"
  "$prefix/bin/geist-vk" doctor

  cp -r "$ROOT/ffi-tests" "$work/"
  for sanitize in OFF ON; do
    build "$work/ffi-tests" "$work/tests-$sanitize" -DCMAKE_PREFIX_PATH="$prefix" -DSANITIZE=$sanitize \
      -DSHADER_DIR="$ROOT/shaders"
    ctest --test-dir "$work/tests-$sanitize" --output-on-failure --no-tests=error
  done
}

step_archive() {
  local prefix=$work/unpacked name flags
  need_command pkg-config pkg-config
  quietly "$ROOT/scripts/release.sh" --for native "$work/dist"
  mkdir "$prefix"
  tar -xzf "$work"/dist/*.tar.gz -C "$prefix" --strip-components=1
  for name in 'ash ' 'Advanced Micro Devices' 'Khronos Group' 'Apache License'; do
    grep -q "$name" "$prefix/share/doc/geist-vk/THIRD-PARTY-NOTICES.txt" || die "the notices lack '$name'"
  done

  cp "$ROOT/ffi-tests/transformer.c" "$work/"
  read -ra flags < <(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs geist-vk)
  awk '/^```/ && inside { exit } inside; /^```c$/ { inside = 1 }' "$prefix/share/doc/geist-vk/c-api.md" >"$work/guide.c"
  for name in transformer guide; do
    "${CC:-cc}" -std=c99 "$work/$name.c" "${flags[@]}" -lm -Wl,-rpath,"$prefix/lib" -o "$work/$name"
  done
  "$work/transformer" | tail -1
  [ "$("$work/guide")" = "6 0" ] || die "the program in docs/c-api.md does not print what it says"
}

step_git() {
  # A repository of the working tree, so that changes are tested before they are committed.
  mkdir "$work/origin"
  git -C "$ROOT" ls-files -z --cached --others --exclude-standard |
    tar -C "$ROOT" --null --ignore-failed-read -cT - | tar -xC "$work/origin"
  git -C "$work/origin" init -q -b main
  git -C "$work/origin" add -A
  git -C "$work/origin" -c user.name=test -c user.email= -c commit.gpgsign=false commit -q --no-verify -m Snapshot

  # To save minutes, cargo starts with a copy of the built dependencies, and does not optimise the crate itself.
  mkdir -p "$work/cargo/release" "$work/.cargo"
  tar -C "$target/release" --format=posix --exclude='*geist[-_]vk*' --exclude='deps/*-????????????????' \
    -c .fingerprint build deps | tar -xC "$work/cargo/release"
  printf '[profile.release.package.geist-vk]\nopt-level = 0\nincremental = false\n' >"$work/.cargo/config.toml"

  cp -r "$ROOT/ffi-tests/fetch-content" "$work/engine"
  build "$work/engine" "$work/engine/build" -DGEIST_VK_URL="file://$work/origin" \
    -DGEIST_VK_CARGO_TARGET_DIR="$work/cargo"
  "$work/engine/build/transformer" | tail -1
}

[ $# -gt 0 ] || set -- header package archive git
for step; do
  declare -F "step_$step" >/dev/null || { usage && exit 2; }
done
have cmake || need_python base
need_library
for step; do
  started=$SECONDS
  "step_$step"
  say "Passed: the C API's $step, in $((SECONDS - started)) s"
done
