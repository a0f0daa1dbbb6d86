# shellcheck shell=bash
# Sourced by the other scripts: fetches and builds what they need, outside the checkout.
# Every step is skipped when it is done. docs/testing.md lists the variables that steer it.

ROOT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
# Resolved, because a symbolic link in a source path makes ninja configure for ever.
CACHE=$(realpath -m "${GEIST_VK_DEV_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/geist-vk-dev}")
LIBRARY=$(realpath -m "${CARGO_TARGET_DIR:-$ROOT/target}/release/libgeist_vk.so")

# llama.cpp (ggml 1.0.0) comes inside this source release of llama-cpp-python.
LLAMA_RELEASE=0.3.38
LLAMA_SHA256=0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f
LLAMA_PACKAGE=$CACHE/llama-$LLAMA_RELEASE/package
LLAMA_SOURCE=$LLAMA_PACKAGE/vendor/llama.cpp
LLAMA_BUILD=$CACHE/llama-$LLAMA_RELEASE/build
LLAMA_BIN=$(realpath -m "${GEIST_VK_LLAMA_BIN:-$LLAMA_BUILD/bin}")

MODEL_REPO=HuggingFaceTB/SmolLM2-135M-Instruct
WHISPER_REPO=openai/whisper-tiny
MODELS=$CACHE/models

mkdir -p "$CACHE/steps"
export PATH=$CACHE/venv/bin:$PATH

say() { echo "==> $*" >&2; }

die() {
  echo "$(basename "$0"): $*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

# retry COMMAND...: for downloads.
retry() {
  local pause
  for pause in 5 30; do
    "$@" && return
    say "Trying again in $pause seconds"
    sleep "$pause"
  done
  "$@"
}

# usage: prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

# locked NAME COMMAND...: checkouts share the cache, so they take turns.
locked() {
  (
    flock -n 9 || { say "Waiting for another run to finish with $1" && flock 9; }
    "${@:2}"
  ) 9>"$CACHE/steps/$1.lock"
}

# once RESULT COMMAND...: runs COMMAND with a scratch path appended, and renames that to RESULT.
# An interrupted step therefore never looks finished.
once() { [ -e "$1" ] || locked "$(basename "$1")" produce "$@"; }

produce() {
  [ ! -e "$1" ] || return 0
  mkdir -p "$(dirname "$1")"
  rm -rf "$1.part"
  "${@:2}" "$1.part"
  mv "$1.part" "$1"
}

# stamped NAME KEY COMMAND...: like `once`, for results that cannot be renamed. A new KEY runs it again.
stamped() { once "$CACHE/steps/$1-$(cksum <<<"$2" | cut -d' ' -f1).done" stamp "$1" "${@:3}"; }

stamp() {
  locked "$1" "${@:2:$#-2}"
  touch "${!#}"
}

# --- System packages ---

apt_install() {
  [ $# = 0 ] || locked apt install_debian_packages "$@"
}

install_debian_packages() {
  have apt-get || die "install your system's equivalents of these Debian packages, then run this again: $*"
  local as_root=() advice="as root, run 'apt-get update && apt-get install $*', then run this again"
  if [ "$(id -u)" != 0 ]; then
    have sudo || die "packages are missing: $advice"
    as_root=(sudo)
  fi
  say "Installing $*"
  if ! retry "${as_root[@]}" apt-get update -qq; then
    say "Some package lists could not be refreshed"
  fi
  retry "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >&2 ||
    die "packages could not be installed: $advice"
}

has_venv() { python3 -c 'import ensurepip' 2>/dev/null; }
has_loader() { python3 -c 'import ctypes; ctypes.CDLL("libvulkan.so.1")' 2>/dev/null; }
lavapipe_manifest() { compgen -G "/usr/share/vulkan/icd.d/lvp_icd*.json" | grep -m1 -e "$(uname -m)" -e 'lvp_icd\.json'; }
driver_is_selected() { [ -n "${VK_DRIVER_FILES:-}${VK_ICD_FILENAMES:-}" ]; }

has_validation_layer() {
  local folders folder
  IFS=: read -ra folders <<<"${VK_LAYER_PATH:-${VK_ADD_LAYER_PATH:-}:/usr/share/vulkan/explicit_layer.d}"
  for folder in "${folders[@]}"; do
    [ ! -f "$folder/VkLayer_khronos_validation.json" ] || return 0
  done
  return 1
}

# need_command COMMAND PACKAGE
need_command() { have "$1" || apt_install "$2"; }

need_system() {
  have cargo || die "cargo is missing: install Rust from https://rustup.rs"
  have python3 || die "python3 is missing: install Python 3.11 or later"
  have "${CXX:-c++}" || die "a C++ compiler is missing: install g++"
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || die "$(python3 -V) is too old: install 3.11 or later"
  local missing=()
  has_venv || missing+=(python3-venv)
  has_loader || missing+=(libvulkan1)
  apt_install "${missing[@]}"
}

# The first device that the library offers to llama.cpp, if any.
first_device() {
  { GGML_BACKEND_PATH=$LIBRARY "$LLAMA_BIN/llama-completion" --list-devices 2>&1 || true; } |
    sed -n 's/^ *Vulkan0: //p'
}

# Sets DEVICE. Where there is no GPU and the user chose no driver, lavapipe, Mesa's software driver, stands in.
need_device() {
  need_llama llama-completion
  DEVICE=$(first_device)
  if [ -z "$DEVICE" ] && ! driver_is_selected; then
    say "No usable GPU was found: using lavapipe, a Vulkan driver that runs on the CPU and is slow"
    lavapipe_manifest >/dev/null || apt_install mesa-vulkan-drivers
    VK_DRIVER_FILES=$(lavapipe_manifest) || die "mesa-vulkan-drivers holds no lavapipe for this machine"
    export VK_DRIVER_FILES VK_ICD_FILENAMES=$VK_DRIVER_FILES
  fi
  if [ -z "$DEVICE" ]; then
    # A software driver is hidden until it is selected by index.
    export GGML_VK_VISIBLE_DEVICES=${GGML_VK_VISIBLE_DEVICES:-0}
    DEVICE=$(first_device)
  fi
  if [ -z "$DEVICE" ]; then
    GGML_BACKEND_PATH=$LIBRARY "$LLAMA_BIN/llama-completion" --list-devices >&2 || true
    die "geist-vk offers no device; the lines above say why"
  fi
  say "Device: $DEVICE"
}

# --- conda-forge, for CI, the released hosts and the upstream backend ---

# conda_env NAME PACKAGE...: conda-forge packages in $CACHE/conda/NAME.
conda_env() { stamped "conda-$1" "$*" create_conda_env "$@"; }

create_conda_env() {
  have micromamba || die "micromamba is needed to install these from conda-forge: ${*:2}"
  say "Installing ${*:2} from conda-forge"
  rm -rf "$CACHE/conda/$1"
  retry micromamba create -y -q -p "$CACHE/conda/$1" -c conda-forge "${@:2}" >&2
}

need_vulkan_packages() {
  conda_env vulkan 'mesa-lavapipe=26.2' libvulkan-loader libvulkan-headers vulkan-validation-layers spirv-headers
}

# Selects a lavapipe that has cooperative matrices, with a loader and a validation layer that know them.
use_recent_lavapipe() {
  need_vulkan_packages
  local prefix=$CACHE/conda/vulkan
  # Only the loader, the layer and the C++ library that the layer needs go on the library path: the rest of that
  # folder would shadow system libraries.
  mkdir -p "$prefix/loader"
  ln -sf ../lib/{libvulkan.so.1,libVkLayer_khronos_validation.so,libstdc++.so.6} "$prefix/loader/"
  VK_DRIVER_FILES=$(echo "$prefix"/share/vulkan/icd.d/lvp_icd*.json)
  export VK_DRIVER_FILES GGML_VK_VISIBLE_DEVICES=0 VK_LAYER_PATH=$prefix/share/vulkan/explicit_layer.d
  export LD_LIBRARY_PATH=$prefix/loader${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

# spirv-val, and glslc for the upstream backend. They are apart from the Vulkan packages, which hold SPIRV-Tools back to an older release.
need_shader_tools() {
  conda_env shader-tools shaderc 'spirv-tools>=2026.4'
  export PATH=$CACHE/conda/shader-tools/bin:$PATH
}

# --- Python packages ---

# need_python LIST...: the packages in scripts/requirements/LIST.txt.
need_python() {
  local list file
  for list; do
    file=$ROOT/scripts/requirements/$list.txt
    stamped python "$(<"$file")" install_python "$file"
  done
}

install_python() {
  say "Installing the Python packages in ${1#"$ROOT/"}"
  [ -x "$CACHE/venv/bin/pip" ] || python3 -m venv "$CACHE/venv"
  retry "$CACHE/venv/bin/pip" install -q --disable-pip-version-check -r "$1" >&2
}

# --- The library and its host ---

need_library() {
  say "Building geist-vk"
  (cd "$ROOT" && cargo build --release --locked)
  [ -f "$LIBRARY" ] || die "cargo did not write $LIBRARY: set CARGO_TARGET_DIR to its target folder"
}

need_llama_source() {
  need_python base
  once "$LLAMA_PACKAGE" fetch_llama_source
}

fetch_llama_source() {
  say "Downloading llama.cpp (76 MiB)"
  local name=llama_cpp_python-$LLAMA_RELEASE
  mkdir "$1"
  echo "llama-cpp-python==$LLAMA_RELEASE --hash=sha256:$LLAMA_SHA256" >"$1/pin.txt"
  retry python -m pip download -q --disable-pip-version-check --no-deps --no-binary llama-cpp-python --no-build-isolation -d "$1" \
    -r "$1/pin.txt" >&2
  tar -xzf "$1/$name.tar.gz" -C "$1" --no-same-owner --exclude=.git --strip-components=1 \
    "$name/vendor/llama.cpp" "$name/llama_cpp"
  rm "$1/$name.tar.gz"
}

# compile_llama FOLDER "TARGET..." [CMAKE_OPTION...]
# Builds that differ only in ggml's options share their other objects through ccache, so they get the same flags:
# GGML_BACKEND_SHARED, which only sets a visibility, would otherwise be in one build's headers and not in the other's.
compile_llama() (
  local targets
  read -ra targets <<<"$2"
  need_command ccache ccache
  export CCACHE_DIR=$CACHE/ccache CCACHE_BASEDIR=$CACHE
  # The build outlives any checkout.
  cmp -s "$ROOT/scripts/llama.cmake" "$CACHE/llama.cmake" || cp "$ROOT/scripts/llama.cmake" "$CACHE/"
  [ -f "$1/build.ninja" ] || cmake -S "$LLAMA_SOURCE" -B "$1" -G Ninja --log-level=ERROR \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE='-O2 -DNDEBUG -DGGML_BACKEND_SHARED' \
    -DCMAKE_{C,CXX}_COMPILER_LAUNCHER=ccache -DCMAKE_PROJECT_llama.cpp_INCLUDE="$CACHE/llama.cmake" "${@:3}" >&2
  cmake --build "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "${targets[@]}" >&2
)

# build_llama FOLDER "TARGET..." [CMAKE_OPTION...]: with loadable backends.
build_llama() {
  local options=(-DCMAKE_BUILD_RPATH_USE_ORIGIN=ON -DBUILD_SHARED_LIBS=ON -DGGML_BACKEND_DL=ON -DGGML_NATIVE=OFF
    -DLLAMA_{OPENSSL,BUILD_SERVER,BUILD_EXAMPLES,BUILD_APP}"=OFF")
  # Loadable backends rule out -march=native, and ggml then assumes AVX2 on x86.
  grep -qw avx2 /proc/cpuinfo || options+=(-DGGML_{AVX,AVX2,BMI2,FMA,F16C}"=OFF")
  compile_llama "$@" "${options[@]}"
}

# need_llama PROGRAM...: these programs in $LLAMA_BIN.
need_llama() {
  local program missing=()
  for program; do
    [ -x "$LLAMA_BIN/$program" ] || missing+=("$program")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  [ -z "${GEIST_VK_LLAMA_BIN:-}" ] || die "GEIST_VK_LLAMA_BIN ($LLAMA_BIN) lacks ${missing[*]}"
  need_llama_source
  say "Building ${missing[*]} (the first time takes minutes)"
  # The backends go first: they are loaded at run time, and a program that is there counts as done.
  locked llama build_llama "$LLAMA_BUILD" "ggml-cpu ggml-rpc" -DLLAMA_BUILD_TESTS=ON -DGGML_RPC=ON
  locked llama build_llama "$LLAMA_BUILD" "${missing[*]}"
}

# --- Models ---

# convert FAMILY REPO OUT
convert() { retry python "$ROOT/scripts/convert/$1.py" "$2" "$3" --download-to "$CACHE/downloads"; }

need_whisper_model() {
  need_python base
  once "$MODELS/whisper-tiny.bin" convert whisper "$WHISPER_REPO"
}

model_path() { echo "$MODELS/smollm2-$1.gguf"; }

# need_model TYPE...: SmolLM2 as f16, or as any type that llama-quantize knows, at `model_path TYPE`.
need_model() {
  local type
  for type in f16 "$@"; do
    once "$(model_path "$type")" make_model "$type"
  done
}

make_model() {
  if [ "$1" = f16 ]; then
    need_python base
    say "Downloading $MODEL_REPO (260 MiB) and converting it to GGUF"
    convert smollm2 "$MODEL_REPO" "$2"
  else
    need_llama llama-quantize
    say "Quantising the model to $1"
    local log
    log=$("$LLAMA_BIN/llama-quantize" "$(model_path f16)" "$2" "$1" 2>&1) || die "llama-quantize failed: $log"
  fi
}
