#!/usr/bin/env bash
# dist_train.sh CONFIG GPUS [flags of train.py]. With no GPU, the processes run on CPUs over gloo.
exec bash "$(dirname "$0")/launch.sh" "$2" train.py "$1" "${@:3}"
