#!/usr/bin/env bash
# Writes the generated files: include/geist_vk.h and docs/ops.md.
#
# usage: scripts/generate.sh [--check-header]
#   --check-header  change nothing, and fail if the committed header differs
set -euo pipefail
# shellcheck source=scripts/setup.sh
. "$(dirname "$0")/setup.sh"
cd "$ROOT"
target=$(dirname "$(dirname "$LIBRARY")")

header() { cargo run -q --locked --manifest-path tools/header/Cargo.toml --target-dir "$target/header"; }

case "$*" in
  --check-header)
    header | diff -u include/geist_vk.h - || die "include/geist_vk.h is out of date: run scripts/generate.sh"
    ;;
  "")
    header >"$target/geist_vk.h"
    mv "$target/geist_vk.h" include/
    # The test leaves the fresh page behind, whether it passes or not.
    rm -f "$target/tmp/ops.md"
    log=$(cargo test -q --release --locked --test ops_table 2>&1) || [ -f "$target/tmp/ops.md" ] || die "$log"
    cp "$target/tmp/ops.md" docs/
    ;;
  *) usage && exit 2 ;;
esac
