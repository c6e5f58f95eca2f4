#!/usr/bin/env bash
# dist_test.sh CONFIG CHECKPOINT GPUS [flags of test.py]
exec bash "$(dirname "$0")/launch.sh" "$3" test.py "$1" "$2" "${@:4}"
