#!/bin/bash
# Builds and installs the stand-in, taking the flags of RCCL's own install.sh. Like that one, it exits on any other.
set -euo pipefail

prefix=/opt/rocm targets='' jobs=1 options=()
flags=$(getopt --name install.sh --options ij: --longoptions amdgpu_targets:,cmake-options:,install,jobs:,prefix: -- "$@")
eval "set -- $flags"
while [ "$1" != -- ]; do
    case $1 in
        --amdgpu_targets) targets=$2; shift ;;
        --cmake-options) read -ra options <<<"$2"; shift ;;
        -j | --jobs) jobs=$2; shift ;;
        --prefix) prefix=$(realpath -m "$2"); shift ;;
    esac
    shift
done

cd "$(dirname "$0")"
rm -rf build/release
cmake -S . -B build/release -DCMAKE_BUILD_TYPE=Release -DGPU_TARGETS="$targets" \
    -DCMAKE_INSTALL_PREFIX="$prefix" "${options[@]}"
cmake --build build/release --parallel "$jobs" --target install
