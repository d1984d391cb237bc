#!/bin/bash
# usage: build-library.sh [--install-tools] PREFIX
# Builds ./source into PREFIX, with the options in ./cmake-options (one a line) and the targets in ./gpu-targets.
set -euo pipefail

fail() {
    echo "build-library.sh: $*" >&2
    exit 1
}

install_tools() {
    local missing=() tool
    for tool in git cmake make; do
        command -v "$tool" >/dev/null || missing+=("$tool")
    done
    command -v cc >/dev/null || missing+=(build-essential)
    if grep -qs 'CXX' CMakeLists.txt; then # RCCL, as against a library in plain C.
        command -v patch >/dev/null || missing+=(patch)
        command -v c++ >/dev/null || missing+=(build-essential)
        command -v pkg-config >/dev/null || missing+=(pkg-config)
        [ -e /usr/include/numa.h ] || missing+=(libnuma-dev)
    fi
    [ ${#missing[@]} -gt 0 ] || return 0
    apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "${missing[@]}" ||
        fail "the base image lacks ${missing[*]}, and apt could not install them. Set the build's proxy."
}

build() {
    local option
    # The route depends on the commit alone, or two arms of one commit would differ by more than their options.
    if grep -qs -e cmake-options install.sh; then
        for option in "${options[@]}"; do
            [[ $option != *[[:space:]]* ]] || fail "install.sh would split the option '$option' at its space"
        done
        bash ./install.sh --prefix="$prefix" ${targets:+"--amdgpu_targets=$targets"} \
            ${options[0]:+--cmake-options "${options[*]}"}
    else
        [ -f CMakeLists.txt ] || fail "this commit has no CMakeLists.txt. Build it yourself, and give it as 'library'."
        [ ! -f toolchain-linux.cmake ] || options=("-DCMAKE_TOOLCHAIN_FILE=$PWD/toolchain-linux.cmake" "${options[@]}")
        cmake -S . -B build/release -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX="$prefix" \
            -DROCM_PATH="${ROCM_PATH:-/opt/rocm}" ${targets:+"-DGPU_TARGETS=$targets"} "${options[@]}"
        cmake --build build/release --parallel "$(nproc)" --target install
    fi
}

prefix=$(realpath -m "${!#}")
cd "$(dirname "$0")"
targets=$(<gpu-targets)
mapfile -t options <cmake-options
cd source
[ ! -d projects/rccl ] || cd projects/rccl
if [ "$1" = --install-tools ]; then
    install_tools
    rm -rf /opt/rccl # A base that is itself an overlay has an older build there.
fi
mkdir -p "$prefix"
build 2>&1 | tee "$prefix/build.log"
