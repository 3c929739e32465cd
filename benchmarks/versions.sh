#!/usr/bin/env bash
# Runs the recording tests on the oldest, a middle and the newest torch that we promise, each with another Python.
# Usage: benchmarks/versions.sh [FOLDER [PYTEST ARGUMENT...]]. It needs micromamba, and keeps its environments in FOLDER.
set -uo pipefail
cd "$(dirname "$0")/.."
folder=$(realpath -m "${1:-.versions}")
shift $(($# > 0))
unset PYTHONDONTWRITEBYTECODE

status=0
while read -r name packages; do
  prefix=$folder/$name
  if [ ! -x "$prefix/bin/stepscope" ]; then
    # shellcheck disable=SC2086
    micromamba create -q -y -p "$prefix" -c conda-forge $packages pip setuptools </dev/null &&
      "$prefix/bin/pip" install -q -e . cloudpickle hypothesis pytest pytest-timeout pytest-xdist tensorboard || exit
  fi
  echo "== $packages"
  CONDA_PREFIX=$prefix PATH=$prefix/bin:$PATH pytest -q -n 2 --dist worksteal -rfE "$@" \
    tests/record tests/distributed tests/cli/test_run.py </dev/null || status=1
done <<'END'
oldest python=3.10 pytorch=2.3.1=cpu* numpy<2
middle python=3.12 pytorch-cpu=2.7.1
newest python=3.13 pytorch-cpu=2.14.1
END
exit $status
