#!/usr/bin/env bash
# Runs this checkout in Python for Windows (under Wine) or for ARM Linux (under QEMU), on x86-64 Linux.
#
#     scripts/emulate.sh windows -m fermiac demo
#     scripts/emulate.sh arm -m pytest tests/compiler
#
# It needs micromamba and uv. The first call installs Python and the dependencies in $EMULATED.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
platform=${1:-}
home=${EMULATED:-$root/.emulated}/$platform
version=3.12

need() {
    command -v "$1" > /dev/null || { echo "$1 is missing: $2" >&2; exit 1; }
}

# Arguments: conda's name for the platform, uv's name for it, the folder for packages, further requirements.
install() {
    need micromamba "install it, and uv"
    need uv "pip install uv"
    rm -rf "$home"
    micromamba create --quiet --yes --prefix "$home" --platform "$1" --channel conda-forge "python=$version"
    uv pip install --quiet --python-version $version --python-platform "$2" --only-binary :all: \
        --target "$home/$3" --requirements "$root/pyproject.toml" --extra parquet \
        mpmath pytest pytest-xdist "${@:4}"
}

is_installed() {
    cmp --silent "$root/pyproject.toml" "$home/installed.toml"
}

windows() {
    need wine "apt-get install wine wine64"
    unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE  # settings for Linux, which crash the OpenBLAS for Windows
    # The C runtime is Microsoft's own, which comes with Python. A crash must not wait for a debugger.
    export WINEPREFIX=$home/wine WINEDEBUG=-all WINEDLLOVERRIDES='ucrtbase=n,b;winedbg.exe=d'
    export WINEPATH="Z:$home;Z:$home/Library/bin" PYTHONPATH=Z:$root/src
    if ! is_installed; then
        # Wine 8 cannot load Polars, Python's WMI module, or pydantic-core, which a later Typer needs.
        # Dask's clock hangs there.
        install win-64 x86_64-pc-windows-msvc Lib/site-packages 'typer==0.26.*'
        rm -rf "$home/lib" "$home/DLLs/_wmi.pyd"
        wineboot --init
        wine winecfg -v win10
        cp "$root/pyproject.toml" "$home/installed.toml"
    fi
    wine "$home/python.exe" "$@" < /dev/null 2>&1 | cat  # Python cannot start on a Unix file or terminal
}

arm() {
    need qemu-aarch64-static "apt-get install qemu-user-static libc6-arm64-cross libstdc++6-arm64-cross"
    if ! is_installed; then
        install linux-aarch64 aarch64-manylinux_2_28 lib/python$version/site-packages polars distributed
        # This script is sys.executable, so that subprocesses are emulated too.
        cat > "$home/bin/python-emulated" <<END
#!/bin/sh
exec qemu-aarch64-static -cpu neoverse-n1 -L /usr/aarch64-linux-gnu -0 "\$0" "$home/bin/python$version" "\$@"
END
        chmod +x "$home/bin/python-emulated"
        cp "$root/pyproject.toml" "$home/installed.toml"
    fi
    PYTHONPATH=$root/src exec "$home/bin/python-emulated" "$@"
}

export MPLBACKEND=Agg
case $platform in
    windows | arm) "$platform" "${@:2}" ;;
    *) echo "usage: $0 windows|arm [arguments of python]" >&2; exit 2 ;;
esac
