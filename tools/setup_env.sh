#!/usr/bin/env bash
# Builds an environment with MMDetection and this package: setup_env.sh current|official DIR
set -euo pipefail
stack=$1
case $2 in /*) prefix=$2 ;; *) prefix=$PWD/$2 ;; esac
cd "$(dirname "$0")/.."
version=$(cat .python-version)
conda=$(command -v micromamba || command -v mamba || command -v conda || true)
export PIP_ROOT_USER_ACTION=ignore

fail() { echo "$1" >&2; exit 1; }
install() { "$prefix/bin/python" -m pip install --quiet "$@"; }
create() {
    [ -n "$conda" ] || fail "$1"
    "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        pip "${@:2}"
}

case $stack in
    current | official) ;;
    *) fail "Unknown stack '$stack': choose current or official." ;;
esac

if [ ! -e "$prefix/.stack" ]; then
    # A marker beside the folder says that it is our own unfinished build, and so safe to remove.
    if [ -e "$prefix" ] && [ ! -e "$prefix.building" ]; then
        fail "$prefix exists and was not built by this script. Move it, or pass VENV=another/folder."
    fi
    touch "$prefix.building"
    rm -rf "$prefix"
    if [ "$stack" = official ]; then
        echo 'Installing the official MMDetection from conda-forge: about a minute.'
        create 'The official stack needs micromamba, mamba or conda.' \
            python=3.10 'mmcv=2.1.0=cpu*' mmdet=3.3.0 numba 'setuptools<80'
    else
        echo 'Installing torch and the maintained fork of MMDetection, and compiling mmcv: 5 to 10 minutes.'
        if "python$version" -c '' 2> /dev/null; then
            "python$version" -m venv "$prefix"
        else
            create "This needs python$version on the PATH, or micromamba, mamba or conda." \
                "python=$version"
        fi
        install torch torchvision
        bash tools/build_mmcv.sh "$prefix/bin/python"
        install onedl-mmdetection
    fi
    echo "$stack" > "$prefix/.stack"
fi
rm -f "$prefix.building"
built=$(cat "$prefix/.stack")
[ "$built" = "$stack" ] || fail "$prefix holds the $built stack, not $stack. Delete it, or pass VENV=another/folder."
install --editable '.[tests,export]'
install --no-deps mmdeploy==1.3.1
