#!/bin/sh
# Start a run, or resume it if its directory has one. The options must suit both commands.
#   run-or-resume.sh EXPERIMENT.toml RUN_DIR [options, such as --models FILE.py]
set -eu
experiment=$1 run_directory=$2
shift 2
if [ -e "$run_directory/run.json" ]; then
  exec cortex resume "$run_directory" --cluster auto "$@"
fi
exec cortex run "$experiment" --out "$run_directory" --cluster auto --actors auto "$@"
