#!/usr/bin/env bash
# Runs the tests on your GPU, or on lavapipe where there is none. It installs what they need.
#
# usage: scripts/test.sh [--released] [--long] [GROUP...] [-- PYTEST_OPTION...]
#   GROUP       rust (cargo test), c (the C API and its package), hosts (llama.cpp); these three by default.
#               Or recent: on lavapipe 26, from conda-forge, what Debian 12's lavapipe cannot run.
#               Or kernels: compiles and validates what eleven kinds of GPU would run, and prints a digest for each
#               Or widths: the op sample in subgroups of 4 and 16 on lavapipe, and on SwiftShader
#   --released  also test hosts from conda-forge, npm, PyPI and crates.io, which needs micromamba
#   --long      the long form of the model tests
set -euo pipefail
# shellcheck source=scripts/setup.sh
. "$(dirname "$0")/setup.sh"
# shellcheck source=scripts/hosts.sh
. "$ROOT/scripts/hosts.sh"

groups=() pytest_options=() released=
while [ $# -gt 0 ]; do
  case $1 in
    rust | c | hosts | recent | kernels | widths) groups+=("$1") ;;
    --released) released=1 ;;
    --long) pytest_options+=(--long) ;;
    --) pytest_options+=("${@:2}") && break ;;
    -h | --help) usage && exit ;;
    *) die "unknown argument $1: try --help" ;;
  esac
  shift
done
[ ${#groups[@]} -gt 0 ] || groups=(rust c hosts)

SPARSE_TESTS=(a_tensor_may_span_several_allocations a_buffer_that_runs_out_of_memory_halfway)
MATRIX_TESTS=(range:: attention:: fusion::matmuls fusion::gates a_large_soft_max)
XE2_TESTS=(fusion::gates the_matrix_kernel the_widest_tiles range::weights range::huge)

run_cargo_tests() { GEIST_VK_LLAMA_BIN=$LLAMA_BIN cargo test --release --locked --no-fail-fast -- "$@"; }

run_pytest() {
  need_python test
  python -m pytest --library="$LIBRARY" --llama-bin="$LLAMA_BIN" --llama-package="$LLAMA_PACKAGE" \
    --models="$MODELS" "$@"
}

test_rust() {
  local skipped=()
  if [[ $DEVICE == "llvmpipe (LLVM 15."* ]]; then
    say "This driver has no sparse binding and no cooperative matrices: 'scripts/test.sh recent' tests those"
    skipped=("${SPARSE_TESTS[@]/#/--skip=}")
  fi
  run_cargo_tests "${skipped[@]}"
  # With as few registers as an Intel GPU has, these kernels take other paths.
  GEIST_VK_TUNE=registers=112 run_cargo_tests fusion::attention ops::recurrences the_mat_vec_takes few_tokens_sum_their_experts
  # As on GCN.
  GEIST_VK_TUNE=simt.sparing=1 GEIST_VK_DISABLE=int-dot run_cargo_tests the_simt_kernel range::
  # As on NVIDIA.
  GEIST_VK_TUNE=strided_lanes=1 run_cargo_tests ops::recurrences
}

test_recent() (
  use_recent_lavapipe
  need_device
  run_cargo_tests "${SPARSE_TESTS[@]}" "${MATRIX_TESTS[@]}" switches::memory_gets devices::copies
  # As on Xe2: few registers, and matrices that are made of the driver's smaller ones.
  GEIST_VK_TUNE=profile.mma_dim=16,registers=88,gemm.lean_columns=0 run_cargo_tests "${XE2_TESTS[@]}"
  run_pytest tests/hosts/test_ops.py -k '[-products] or [-attention]'
)

test_kernels() (
  need_shader_tools
  cargo test --release --locked --test core kernels::every_family -- --ignored --nocapture
)

fetch_swiftshader() {
  say "Unpacking SwiftShader from Debian's chromium-common"
  mkdir "$1"
  (cd "$1" && retry apt-get download -qq -o "APT::Sandbox::User=$(id -un)" chromium-common)
  dpkg-deb --fsys-tarfile "$1"/*.deb | tar -xC "$1" --strip-components=4 --wildcards '*swiftshader*'
  rm "$1"/*.deb
}

test_widths() {
  local sample=(tests/hosts/test_ops.py -k '[-products] or [-attention] or [-rows] or [-graphs] or [-others]') bits
  local swiftshader=$CACHE/swiftshader/vk_swiftshader_icd.json
  for bits in 128 512; do
    say "lavapipe in subgroups of $((bits / 32))"
    LP_NATIVE_VECTOR_WIDTH=$bits run_pytest "${sample[@]}"
  done
  once "$(dirname "$swiftshader")" fetch_swiftshader
  VK_DRIVER_FILES=$swiftshader VK_ICD_FILENAMES=$swiftshader GGML_VK_VISIBLE_DEVICES=0 run_pytest "${sample[@]}"
}

test_c() { scripts/test-c-api.sh; }

test_hosts() {
  need_model q8_0 q4_k_m
  cargo build --release --locked --example test_layer
  if [ -n "$released" ]; then
    need_released_hosts
    pytest_options+=(--released="$CACHE/conda")
  else
    say "The tests of released hosts are left out: --released adds them"
  fi
  run_pytest "${pytest_options[@]}"
}

cd "$ROOT"
need_system
has_validation_layer || apt_install vulkan-validationlayers
need_library
need_llama_source
need_llama llama-completion llama-perplexity llama-quantize ggml-rpc-server test-backend-ops
need_device
export GEIST_VK_CACHE_DIR=${GEIST_VK_CACHE_DIR:-$CACHE/kernels}

for group in "${groups[@]}"; do
  say "Testing: $group"
  started=$SECONDS
  "test_$group"
  say "Passed: $group, in $((SECONDS - started)) s"
done
