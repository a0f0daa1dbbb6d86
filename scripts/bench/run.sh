#!/usr/bin/env bash
# Builds geist-vk and ggml's own Vulkan backend, and prints their speed side by side. Needs micromamba and a GPU.
#
# usage: scripts/bench/run.sh [OPTION...]        the options are compare.py's, such as --models qwen3-0.6b-q8_0
#        scripts/bench/run.sh --pack FILE.tar.xz  runs nothing; packs it all for a machine with python3 and numpy
set -euo pipefail
# shellcheck source=scripts/setup.sh
. "$(dirname "$0")/../setup.sh"

UPSTREAM_BUILD=$CACHE/llama-$LLAMA_RELEASE/upstream
UPSTREAM=${GEIST_VK_UPSTREAM:-$UPSTREAM_BUILD/bin/libggml-vulkan.so}
BENCH=$CACHE/bench

need_upstream() {
  [ ! -f "$UPSTREAM" ] || return 0
  [ -z "${GEIST_VK_UPSTREAM:-}" ] || die "GEIST_VK_UPSTREAM ($UPSTREAM) is not a file"
  # Debian's shader compiler is too old for cooperative matrices, and upstream would silently do without them.
  need_vulkan_packages
  need_shader_tools
  say "Building the upstream backend (the first time takes minutes)"
  locked upstream build_llama "$UPSTREAM_BUILD" ggml-vulkan -DGGML_VULKAN=ON \
    -DCMAKE_PREFIX_PATH="$CACHE/conda/vulkan" -DVulkan_GLSLC_EXECUTABLE="$(command -v glslc)"
}

# Upstream lies apart from the programs, which load every backend that they find beside them.
lay_out() {
  rm -rf "$BENCH"
  mkdir -p "$BENCH/peer" "$BENCH/docs"
  cp "$ROOT/docs/performance.md" "$BENCH/docs/"
  cp -a "$LLAMA_BIN" "$BENCH/bin"
  cp "$UPSTREAM" "$BENCH/peer/libggml-vulkan.so"
  cp -r "$LIBRARY" "$ROOT"/scripts/bench/*.{py,txt} "$LLAMA_SOURCE/gguf-py/gguf" "$BENCH/"
  local program
  for program in logits turn; do
    "${CC:-cc}" -O2 -Wno-deprecated-declarations -I"$LLAMA_SOURCE/include" -I"$LLAMA_SOURCE/ggml/include" \
      "$ROOT/scripts/bench/$program.c" -L"$BENCH/bin" -lllama -lggml -lggml-base -Wl,-rpath,"\$ORIGIN" -o "$BENCH/bin/$program"
  done
  "${CXX:-c++}" -std=c++17 -O2 -I"$LLAMA_SOURCE/ggml/include" "$ROOT"/tests/graphs/*.cpp \
    -L"$BENCH/bin" -lggml -lggml-base -Wl,-rpath,"\$ORIGIN" -o "$BENCH/bin/graphs"
}

case ${1:-} in
  -h | --help) usage && exit ;;
  --pack) [ $# = 2 ] || die "--pack takes the name of the archive to write" ;;
esac

need_system
need_library
need_llama_source
need_llama llama-batched-bench llama-bench llama-completion llama-perplexity llama-quantize test-backend-ops
need_upstream
lay_out

if [ "${1:-}" = --pack ]; then
  "$ROOT/scripts/bench/build_perf.sh" "$LLAMA_SOURCE" "$BENCH/bin" "$BENCH/perf-ops"
  XZ_OPT=-T0 tar -cJf "$2" -C "$CACHE" bench
  say "Wrote $2"
else
  python "$BENCH/compare.py" ours="$BENCH/libgeist_vk.so" upstream="$BENCH/peer/libggml-vulkan.so" "$@"
fi
