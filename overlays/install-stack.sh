#!/bin/bash
# Installs ./primus and ./rdma-core, whichever are there, in the image that is being built.
set -euo pipefail
shopt -s nullglob

fail() {
    echo "install-stack.sh: $*" >&2
    exit 1
}

install_primus() {
    mkdir -p /workspace
    rm -rf /workspace/Primus
    mv primus /workspace/Primus
    if [ -s /workspace/Primus/requirements-jax.txt ]; then
        python3 -m pip install --no-cache-dir -r /workspace/Primus/requirements-jax.txt ||
            fail "pip could not install Primus's requirements. Set the build's proxy, or add them to the base image."
    fi
}

install_rdma_tools() {
    local missing=() tool package
    for tool in cmake make gcc python3; do
        command -v "$tool" >/dev/null || missing+=("$tool")
    done
    for package in pkg-config libnl-3-dev libnl-route-3-dev libudev-dev; do
        grep -qs "$package" rdma-core/debian/control || continue # Only what this version asks for.
        dpkg -s "$package" >/dev/null 2>&1 || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    apt-get update &&
        DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends libc6-dev "${missing[@]}" ||
        fail "the base image lacks ${missing[*]}, and apt could not install them. Set the build's proxy."
    rm -rf /var/lib/apt/lists/*
}

install_rdma_core() {
    local libdir package providers
    install_rdma_tools
    libdir=lib/$(gcc -print-multiarch)
    cmake -S rdma-core -B rdma-core/build -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX=/usr \
        -DCMAKE_INSTALL_LIBDIR="$libdir" -DCMAKE_INSTALL_SYSCONFDIR=/etc -DCMAKE_INSTALL_RUNDIR=/run \
        -DNO_PYVERBS=1 -DNO_MAN_PAGES=1
    cmake --build rdma-core/build --parallel "$(nproc)"
    # apt refuses all work once these are forced out, and removing them after the install would delete its files.
    for package in ibverbs-providers ibverbs-utils libibverbs-dev libibverbs1 librdmacm-dev librdmacm1 rdma-core \
        infiniband-diags libibmad5 libibumad3; do
        ! dpkg -s "$package" >/dev/null 2>&1 || dpkg --remove --force-all "$package"
    done
    # A vendor's provider is built for another libibverbs, and would be found before the new one.
    find /usr/local/lib "/usr/$libdir" -name 'libbnxt_re-rdmav*.so' -print -delete
    cmake --build rdma-core/build --target install
    ldconfig
    providers=("/usr/$libdir"/libibverbs/libbnxt_re-rdmav*.so)
    [ ${#providers[@]} -gt 0 ] || fail "rdma-core installed no bnxt_re provider, so Thor2 NICs would not be found."
}

cd "$(dirname "$0")"
[ ! -d primus ] || install_primus
[ ! -d rdma-core ] || install_rdma_core
cd /
rm -rf /tmp/rcclab
