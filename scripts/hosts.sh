# shellcheck shell=bash
# Sourced by test.sh after setup.sh: fetches and builds the hosts of `--released`, each as its users get it.
# tests/hosts/conftest.py finds them by their folders in $CACHE.

# llama.cpp with the options that `cmake -B build` gives it.
build_plain_llama() {
  say "Building llama.cpp with its default options"
  compile_llama "$1" llama-completion
}

# A project with node-llama-cpp. Of its optional binaries, only those for Vulkan and for the CPU are fetched.
fetch_node_project() {
  need_command npm npm
  say "Installing node-llama-cpp from npm"
  mkdir "$1"
  retry npm install --silent --prefix "$1" --ignore-scripts --omit=optional --no-audit --no-fund \
    {node-llama-cpp,@node-llama-cpp/linux-x64{,-vulkan}}@3.22.3 >&2
}

# A virtual environment with the wheels that carry a ggml of their own.
fetch_wheels() {
  say "Installing pywhispercpp and xllamacpp from PyPI"
  python3 -m venv --without-pip "$1"
  retry pip --python "$1/bin/python" install -q --disable-pip-version-check --no-compile --only-binary :all: \
    pywhispercpp==1.5.1 xllamacpp==2026.10.11549 >&2
}

need_released_hosts() {
  conda_env llama-b9222 llama.cpp=9222
  conda_env whisper-1.8.3 whisper.cpp=1.8.3
  conda_env ollama-0.24 'ollama=0.24.0=cpu*'
  stamped llama-plain "$LLAMA_RELEASE" build_plain_llama "$CACHE/llama-$LLAMA_RELEASE/plain"
  once "$CACHE/node-llama-cpp" fetch_node_project
  once "$CACHE/wheels" fetch_wheels
  retry cargo fetch --quiet --locked --manifest-path "$ROOT/tests/hosts/whisper_rs/Cargo.toml"
  need_command pkg-config pkg-config
  need_command espeak-ng espeak-ng
  need_whisper_model
}
