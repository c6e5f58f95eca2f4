#!/usr/bin/env bash
# Compiles the maintained fork of mmcv for the torch that a Python has: build_mmcv.sh PYTHON
set -euo pipefail
python=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
pip() { "$python" -m pip --quiet "$@"; }

pip install --upgrade setuptools wheel ninja
PATH=$("$python" -c 'import sysconfig; print(sysconfig.get_path("scripts"))'):$PATH  # for ninja
pip download --no-deps --no-build-isolation --no-binary onedl-mmcv --dest "$scratch" onedl-mmcv
tar -xzf "$scratch"/*.tar.gz -C "$scratch" --strip-components 1
# It asks for C++17, but torch's headers have needed C++20 since 2.14.
sed -i.orig 's/c++17/c++20/' "$scratch/setup.py"

# Each of its 78 files would spend most of its time on this header.
flags=(-O2 -DNDEBUG -fPIC -pthread -std=c++20)
include=$("$python" -c 'import torch; print(torch.__path__[0])')/include
echo '#include <torch/types.h>' > "$scratch/torch.h"
"${CXX:-c++}" "${flags[@]}" -I"$include" -I"$include/torch/csrc/api/include" \
    -x c++-header "$scratch/torch.h"
CFLAGS="${flags[*]} -include $scratch/torch.h" pip install --no-build-isolation "$scratch"
