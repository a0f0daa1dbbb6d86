# shellcheck shell=bash
# Sourced after setup.sh: the toolchains that build the release for each system, on x86-64 Debian.
# All of them share one cargo folder in the cache, so the tests and the archives use the same build.

CROSS=$CACHE/cross
# The newest Rust of which conda-forge has every standard library below.
CROSS_RUST=1.94.0
GLIBC=2.28
MINGW=x86_64-w64-mingw32

# rust_target SYSTEM
rust_target() {
  case $1 in
    windows-x86_64) echo x86_64-pc-windows-gnu ;;
    linux-x86_64 | linux-aarch64) echo "${1#linux-}-unknown-linux-gnu" ;;
    *) die "there is no system '$1': choose from windows-x86_64, linux-x86_64 and linux-aarch64" ;;
  esac
}

# Puts cargo, and LLVM's tools for object files of every format, on the path.
use_cross_rust() {
  [ "$(uname -sm)" = "Linux x86_64" ] || die "these toolchains run on x86-64 Linux: docs/platforms.md has native builds"
  conda_env cross-rust --no-deps {rust,rust-src}=$CROSS_RUST \
    rust-std-{{x86_64,aarch64}-unknown-linux-gnu,x86_64-pc-windows-msvc,aarch64-apple-darwin}=$CROSS_RUST
  local prefix=$CACHE/conda/cross-rust
  export PATH=$prefix/bin:$prefix/lib/rustlib/x86_64-unknown-linux-gnu/bin:$PATH CARGO_TARGET_DIR=$CROSS/target
  # For building the standard library. It is set for every target, because a change rebuilds the macros that they share.
  export RUSTC_BOOTSTRAP=1
  # Nor must the linker for linux-x86_64 be taken for the build scripts.
  export CARGO_UNSTABLE_TARGET_APPLIES_TO_HOST=true CARGO_TARGET_APPLIES_TO_HOST=false
}

# use_toolchain SYSTEM: makes cargo and CMake build for SYSTEM. It changes the environment, so call it in a subshell.
use_toolchain() {
  local target cc cxx archives flags
  target=$(rust_target "$1")
  use_cross_rust
  if [ "$1" = windows-x86_64 ]; then
    need_command $MINGW-g++-posix g++-mingw-w64-x86-64-posix
    cc=$MINGW-gcc-posix cxx=$MINGW-g++-posix archives=(libstdc++.a libgcc_eh.a libwinpthread.a libpthread.a)
    # conda-forge has no standard library for mingw.
    export CARGO_UNSTABLE_BUILD_STD=std,panic_unwind
    CMAKE_TOOLCHAIN=(-DCMAKE_SYSTEM_NAME=Windows)
  else
    conda_env cross-gcc gxx_impl_linux-{64,aarch64}=14.3 sysroot_linux-{64,aarch64}=$GLIBC
    local tools=$CACHE/conda/cross-gcc/bin/${1#linux-}-conda-linux-gnu
    cc=$tools-gcc cxx=$tools-g++ archives=(libstdc++.a)
    # conda's compilers would write its folder into every binary as a run path.
    sed -i 's/%{!static:-rpath [^}]*}//' "$("$cc" -print-file-name=specs)"
    CMAKE_TOOLCHAIN=(-DCMAKE_SYSTEM_NAME=Linux)
  fi
  CMAKE_TOOLCHAIN+=(-DCMAKE_SYSTEM_PROCESSOR="${1#*-}" -DCMAKE_C_COMPILER="$cc")

  # The C++ crates ask for `-lstdc++` by name. The linker looks here first, and finds only the static library.
  once "$CROSS/$1-static" link_archives "$cxx" "${archives[*]}"
  flags=("-Lnative=$CROSS/$1-static" "--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo" "--remap-path-prefix=$CACHE=cache")
  local name=${target//-/_}
  CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}")
  export CARGO_ENCODED_RUSTFLAGS CARGO_BUILD_TARGET=$target "CARGO_TARGET_${name^^}_LINKER=$cc" "CC_$name=$cc" "CXX_$name=$cxx" \
    "AR_$name=llvm-ar"
}

# link_archives COMPILER "NAME..." FOLDER
link_archives() {
  local name
  mkdir "$3"
  for name in $2; do
    ln -s "$("$1" -print-file-name="$name")" "$3/"
  done
}

# check_for TARGET CARGO_COMMAND [ARGUMENT...]: for targets without a toolchain here. The C++ crates build nothing.
check_for() (
  use_cross_rust
  once "$CROSS/empty-ar" write_empty_archiver
  local name=${1//-/_}
  env DOCS_RS=1 SDKROOT=/ {CC,CXX}"_$name=true" "AR_$name=$CROSS/empty-ar" cargo "$2" --release --locked --target "$1" "${@:3}"
)

# For MSVC, the cc crate insists that the archive exists.
write_empty_archiver() {
  cat >"$1" <<'END'
#!/bin/sh
for word; do case $word in -out:*) : >"${word#-out:}" ;; esac; done
END
  chmod +x "$1"
}
