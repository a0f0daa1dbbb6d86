#!/usr/bin/env bash
# Builds the kernels with Mesa's compilers for AMD and Intel GPUs, without their hardware, and fails if one spills.
# It needs Debian 12 and micromamba, and installs no driver in the system.
#
# usage: scripts/test-compilers.sh [CHIP...]
#   CHIP   polaris10, vega10, navi21, navi31, gfx1151, gfx1201, dg2 or tgl; or navi21-llvm, for AMD's LLVM compiler.
#          All of them by default. Or bmg, on which a few kernels still spill
set -euo pipefail
# shellcheck source=scripts/setup.sh
. "$(dirname "$0")/setup.sh"

ALL_CHIPS=(polaris10 vega10 navi21 navi21-llvm navi31 gfx1151 gfx1201 dg2 tgl)
SOURCES=/etc/apt/sources.list.d/debian.sources
MESA=$CACHE/mesa-compilers
DRIVERS=$MESA/drivers/usr/lib/x86_64-linux-gnu
SHIM=$CACHE/libintel_noop_drm_shim-25.so

# private_apt FOLDER SED_SCRIPT ARGUMENT...: apt-get in FOLDER, on the system's first source as the script changes it.
private_apt() (
  [ -f "$SOURCES" ] || die "$SOURCES is missing: this needs Debian 12"
  mkdir -p "$1"/apt/{sources,lists/partial,cache} && cd "$1"
  sed -n '1,/^$/p' "$SOURCES" | sed "$2" >apt/sources/debian.sources
  local apt=(apt-get -qq -o "Dir::Etc::sourceparts=$PWD/apt/sources" -o Dir::Etc::sourcelist=/dev/null
    -o "Dir::State::lists=$PWD/apt/lists" -o "Dir::Cache=$PWD/apt/cache" -o "APT::Sandbox::User=$(id -un)")
  retry "${apt[@]}" update
  retry "${apt[@]}" "${@:3}"
)

fetch_drivers() {
  say "Unpacking Mesa's drivers from bookworm-backports"
  apt_install libllvm15 libelf1 libwayland-client0 libx11-xcb1 libxshmfence1 libxcb-{dri3-0,present0,randr0,shm0,sync1,xfixes0}
  private_apt "$1" 's/^Suites:.*/Suites: bookworm-backports/' download mesa-vulkan-drivers libdrm2 libdrm-amdgpu1
  local package driver
  for package in "$1"/*.deb; do dpkg-deb -x "$package" "$1/drivers"; done
  for driver in radeon intel; do
    sed "s|\"library_path\": .*\"|\"library_path\": \"./${DRIVERS#"$MESA/"}/libvulkan_$driver.so\"|" \
      "$1"/drivers/usr/share/vulkan/icd.d/"$driver"_icd*.json >"$1/$driver.json"
  done
}

# It stands in for Intel's kernel driver. No package ships it, and bookworm's source knows no Xe2.
build_shim() (
  say "Building Mesa's drm-shim"
  conda_env meson python=3.11 meson ninja mako pyyaml packaging setuptools libdrm bison flex
  local tools=$CACHE/conda/meson work target=src/intel/tools/libintel_noop_drm_shim.so
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  private_apt "$work" 's/^Types:.*/Types: deb-src/; s/^Suites:.*/Suites: trixie/' source --download-only mesa
  cd "$work" && mkdir source packages
  tar -xf mesa_*.orig.tar.?z -C source --strip-components=1
  cp "$tools"/lib/pkgconfig/libdrm{,_amdgpu}.pc packages/
  export PATH=$tools/bin:$PATH PKG_CONFIG_PATH=$work/packages
  {
    meson setup build source --wrap-mode=nodownload -Dbuildtype=plain -Dtools=drm-shim,intel -Dvulkan-drivers= \
      -Dgallium-drivers= -Dplatforms= -Dopengl=false -D{llvm,glx,egl,gbm,gles1,gles2}=disabled && ninja -C build $target
  } >log 2>&1 || { tail -n 30 log >&2 && die "drm-shim did not build"; }
  cp "build/$target" "$1"
)

test_chip() (
  local preload="$DRIVERS/libdrm.so.2:$DRIVERS/libdrm_amdgpu.so.1" tests=(compilers::no_kernel_spills)
  [ "$1" != dg2 ] || tests+=(compilers::tiles_that_spill)
  case $1 in
    dg2 | tgl | bmg)
      once "$SHIM" build_shim
      preload+=:$SHIM
      export INTEL_STUB_GPU_PLATFORM=$1 VK_DRIVER_FILES=$MESA/intel.json
      ;;
    *-llvm) export RADV_DEBUG=llvm ;&
    *) export RADV_FORCE_FAMILY=${1%-llvm} VK_DRIVER_FILES=$MESA/radeon.json ;;
  esac
  # A driver gives no statistics for what it finds in a cache.
  GEIST_VK_CACHE_DIR=$(mktemp -d)
  trap 'rm -rf "$GEIST_VK_CACHE_DIR"' EXIT
  export GEIST_VK_CACHE_DIR MESA_SHADER_CACHE_DISABLE=true
  # Without hardware, RADV crashes when it is asked for the budget of some chips.
  GEIST_VK_DISABLE=memory-budget LD_PRELOAD=$preload "$program" "${tests[@]}" --ignored --nocapture --test-threads=1
)

chips=("$@")
[ $# -gt 0 ] || chips=("${ALL_CHIPS[@]}")
for chip in "${chips[@]}"; do
  case $chip in -h | --help) usage && exit ;; esac
  [[ " ${ALL_CHIPS[*]} bmg " == *" $chip "* ]] || die "unknown chip $chip: try --help"
done

cd "$ROOT"
need_system
need_command pkg-config pkgconf
once "$MESA" fetch_drivers
program=$(cargo test --release --locked --test core --no-run --message-format=json-render-diagnostics |
  python3 -c 'import json, sys; print(*(m["executable"] for m in map(json.loads, sys.stdin) if m.get("executable") and m["profile"]["test"]))')

failed=()
for chip in "${chips[@]}"; do
  say "Compiling for $chip"
  # Not as a condition, in which a failing step would not end the function.
  test_chip "$chip" &
  wait $! || failed+=("$chip")
done
[ ${#failed[@]} = 0 ] || die "failed for ${failed[*]}"
