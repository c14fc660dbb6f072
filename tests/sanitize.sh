#!/usr/bin/env bash
# Builds a second copy of the package under AddressSanitizer and UBSan, and runs the operator
# tests on it. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
site="$PWD/build/sanitize/site"
rm -rf "$site"
python -m pip install -q --no-build-isolation --no-deps --target "$site" . \
  -Cbuild-dir=build/sanitize/cmake -Ccmake.define.GNNREDUCE_SANITIZE=ON -Cinstall.strip=false

# -S skips the editable install's import hook, which would bring in the ordinary build.
packages="$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')"
export PYTHONPATH="$site:$packages" PYTHONSAFEPATH=1
# libstdc++ is preloaded too, so that the sanitizer can intercept C++ exceptions.
preload="$("${CXX:-g++}" -print-file-name=libasan.so) $("${CXX:-g++}" -print-file-name=libstdc++.so)"
export ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=print_stacktrace=1
LD_PRELOAD="$preload" python -S -c '
import sys, pytest
from gnnreduce._backends import CPU
assert CPU.engine.__file__.startswith(sys.argv[1]), CPU.engine.__file__
sys.exit(pytest.main(sys.argv[2:]))
' "$site" -q --capture=sys -k "not composed" \
  tests/ops/test_{properties,attention,cases,memory,range}.py tests/core/test_{derivatives,maps}.py \
  tests/backends/test_kernels.py tests/backends/cpu tests/sampling tests/sparse \
  tests/neighbors/test_{search,periodic,clusters}.py \
  tests/fusion/test_{elementary,dtypes,direct}.py \
  tests/fusion/test_random_programs.py::test_{a_layer,each_instruction_set} \
  tests/datasets/test_large_lists.py "$@"
