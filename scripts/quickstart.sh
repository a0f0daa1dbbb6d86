#!/usr/bin/env bash
# Builds geist-vk, fetches llama.cpp and a small model, and answers a prompt on your GPU.
# Without a GPU it installs and uses lavapipe, a software driver. A second run repeats only the answer.
#
# usage: scripts/quickstart.sh [PROMPT]
set -euo pipefail
# shellcheck source=scripts/setup.sh
. "$(dirname "$0")/setup.sh"

case ${1:-} in
  -h | --help) usage && exit ;;
  -*) die "unknown option $1: try --help" ;;
esac
prompt=${*:-In one sentence, what is a graphics card?}

say "Tools and models are kept in $CACHE"
need_system
need_library
need_llama llama-completion
need_model f16
need_device

case $DEVICE in
  llvmpipe*) say "Answering on lavapipe, which computes on the CPU: a GPU is hundreds of times faster" ;;
  *) say "Answering on the GPU" ;;
esac
say "$prompt"
log=$CACHE/quickstart.log command=$(dirname "$LIBRARY")/geist-vk
chat=$'<|im_start|>user\n'$prompt$'<|im_end|>\n<|im_start|>assistant\n'
# Strict mode turns any fallback to the CPU into an error, so the answer is geist-vk's own.
if ! GEIST_VK_STRICT=1 "$command" run -- "$LLAMA_BIN/llama-completion" --model "$(model_path f16)" \
  --ctx-size 1024 --predict 64 --temp 0 --no-warmup \
  --no-conversation --no-display-prompt --no-escape --prompt "$chat" </dev/null 2>"$log"; then
  tail -n 20 "$log" >&2
  die "llama.cpp failed: its whole log is $log"
fi
sed -n 's/.* eval time.*, *\([0-9.]* tokens per second\).*/\1/p' "$log" | tail -n 1 | sed 's/^/==> /' >&2
say "$(tail -n 1 "$log")"
say "To try it in your own program: $command run -- PROGRAM ARGS"
