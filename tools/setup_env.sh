#!/usr/bin/env bash
# Builds an environment with MMDetection and this package: setup_env.sh official|current|pip DIR
set -euo pipefail
stack=$1
case $2 in /*) prefix=$2 ;; *) prefix=$PWD/$2 ;; esac
root=$(cd "$(dirname "$0")/.." && pwd)
conda=$(command -v micromamba || command -v mamba || command -v conda || true)
export PIP_ROOT_USER_ACTION=ignore

install() { "$prefix/bin/python" -m pip install --quiet "$@"; }
create() {
    "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        'setuptools<80' numba pip "$@"
}

case $stack in
    official) [ -n "$conda" ] || stack=pip ;;
    current) [ -n "$conda" ] || { echo 'The current stack needs micromamba, mamba or conda.' >&2; exit 1; } ;;
    pip) ;;
    *) echo "Unknown stack '$stack': choose official, current or pip." >&2; exit 1 ;;
esac

if [ ! -e "$prefix/.stack" ]; then
    # A marker beside the folder says that it is our own unfinished build, and so safe to remove.
    if [ -e "$prefix" ] && [ ! -e "$prefix.building" ]; then
        echo "$prefix exists and was not built by this script. Move it, or pass VENV=another/folder." >&2
        exit 1
    fi
    touch "$prefix.building"
    rm -rf "$prefix"
    case $stack in
        official)
            echo 'Installing MMDetection from conda-forge: about a minute.'
            create python=3.10 'mmcv=2.1.0=cpu*' mmdet=3.3.0 ;;
        current)
            echo 'Installing the maintained fork of MMDetection: about two minutes.'
            create python=3.11 'mmcv=2.2.0=cpu*'
            install onedl-mmdetection onedl-mmengine imaug ;;
        pip)
            echo 'Installing with pip, which compiles mmcv: 15 to 60 minutes on two cores.'
            echo 'With micromamba, mamba or conda on the PATH, set-up takes about a minute.'
            python3 -m venv "$prefix"
            # torch 2.14's headers need C++20, and mmcv 2.1.0 compiles as C++17.
            install 'torch<2.14' 'setuptools<80' wheel ninja psutil
            PATH=$prefix/bin:$PATH install --no-build-isolation mmcv==2.1.0
            install mmdet==3.3.0 ;;
    esac
    echo "$stack" > "$prefix/.stack"
fi
rm -f "$prefix.building"
# MMDeploy, which export builds on, is tried only with the official stack's torch.
extras=tests$([ "$(cat "$prefix/.stack")" != official ] || echo ,export)
install --editable "$root[$extras]"
