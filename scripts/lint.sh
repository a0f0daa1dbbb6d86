#!/usr/bin/env bash
# Checks the format and lints of all source: Rust, Python and shell.
#
# usage: scripts/lint.sh
set -euo pipefail
# shellcheck source=scripts/setup.sh
. "$(dirname "$0")/setup.sh"
[ $# = 0 ] || { usage && exit 2; }

cd "$ROOT"
need_system
need_python base lint
need_command shellcheck shellcheck

say "Linting Python and shell"
ruff format --check
ruff check
mypy
git ls-files -z --cached --others --exclude-standard '*.sh' .ci/run | xargs -0 shellcheck --external-sources

say "Linting Rust"
cargo fmt --check
cargo fmt --check --manifest-path tools/header/Cargo.toml
cargo clippy --release --locked --all-targets -- -D warnings
