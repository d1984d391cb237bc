#!/bin/bash
# usage: install-hooks.sh [--own-rdma-core] SUITE/FRAMEWORK...
# Installs now what Primus's hooks would download at every launch. With it all in place, they use no network.
set -euo pipefail
shopt -s nullglob

hooks=/workspace/Primus/runner/helpers/hooks/train

install_python_packages() {
    local script
    for script in "$hooks/$1"/*install*.sh; do
        # PRIMUS_SKIP_PIP is set at launch too, so a hook that honours it needs nothing.
        PRIMUS_SKIP_PIP=1 DATA_PATH=$PWD/data PIP_CACHE_DIR=$PWD/pip bash "$script" || {
            echo "install-hooks.sh: $script failed, and would at launch too. Set the build's proxy." >&2
            exit 1
        }
    done
}

# On several nodes, MaxText's hook runs apt for each package of its list that dpkg does not know.
missing_system_packages() {
    local package
    for package in $(sed -n '/^ *pkgs = \[/,/\]/p' "$1" | grep -oE '"[a-z0-9][a-z0-9.+-]*"' | tr -d '"'); do
        [ "$(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || echo "$package"
    done
}

register_empty_package() {
    mkdir -p "empty/$1/DEBIAN"
    printf 'Package: %s\nVersion: 99:0\nArchitecture: %s\nMaintainer: rcclab\nDescription: %s\n' \
        "$1" "$(dpkg --print-architecture)" "stands for rdma-core built from source" >"empty/$1/DEBIAN/control"
    dpkg-deb --build "empty/$1" "empty/$1.deb" && dpkg --install --force-all "empty/$1.deb"
}

install_system_packages() {
    local package prepare=$hooks/$1/prepare.py
    [ -f "$prepare" ] && command -v dpkg-query >/dev/null || return 0
    if $own_rdma_core; then # Its files are there already, and apt would put the distribution's beside them.
        for package in $(missing_system_packages "$prepare"); do
            case $package in libib* | librdmacm* | ibverbs-* | rdma* | infiniband-diags) register_empty_package "$package" ;; esac
        done
        [ -z "$(echo empty/*.deb)" ] || dpkg -s librdmacm1 >/dev/null 2>&1 || register_empty_package librdmacm1
    fi
    [ -n "$(missing_system_packages "$prepare")" ] || return 0
    # The hook only warns when apt fails, so this does not fail either. One unknown name must not stop the others.
    if apt-get update; then
        for package in $(missing_system_packages "$prepare"); do
            DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$package" || true
        done
    fi
    rm -rf /var/lib/apt/lists/*
    mkdir -p /opt/rcclab
    missing_system_packages "$prepare" >>/opt/rcclab/missing-packages
}

own_rdma_core=false
if [ "$1" = --own-rdma-core ]; then
    own_rdma_core=true
    shift
fi
for hook; do
    install_python_packages "$hook"
    install_system_packages "$hook"
done
