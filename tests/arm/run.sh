#!/usr/bin/env bash
# Cross-compiles the extension for aarch64, and runs it under qemu with an Arm Python and torch.
# It checks that every kernel has NEON instructions, compares the results with this machine's, and
# runs the operator tests. Arguments go to pytest.
# It needs Debian's g++-aarch64-linux-gnu and qemu-user, and downloads the rest into build/arm.
set -euo pipefail
cd "$(dirname "$0")/../.."
arm="$PWD/build/arm"
root="$arm/root"
version="$(python -c 'import sysconfig; print(sysconfig.get_python_version())')"

if [ ! -d "$root" ]; then
  mkdir -p "$arm"/{lists,debs}/partial
  options=(-qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oDir::State::status=/dev/null
    -oDir::State::Lists="$arm/lists" -oDir::Cache::Archives="$arm/debs" -oDebug::NoLocking=1)
  apt-get "${options[@]}" update
  apt-get "${options[@]}" install --download-only --no-install-recommends \
    "python$version" "libpython$version-dev" libstdc++6 >/dev/null
  for package in "$arm"/debs/*.deb; do dpkg -x "$package" "$root"; done
fi
if [ ! -d "$arm/site" ]; then
  # pip would choose torch's dependencies for this machine, and so bring in CUDA.
  install=(python -m pip install -q --target "$arm/site" --only-binary=:all:
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64)
  "${install[@]}" --no-deps torch==2.10.0
  "${install[@]}" filelock networkx sympy typing-extensions scipy torch-geometric pytest hypothesis
fi

cmake -S . -B "$arm/cmake" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS="-idirafter $root/usr/include" \
  -DPython_EXECUTABLE="$(command -v python)" -DPython_INCLUDE_DIR="$root/usr/include/python$version" \
  -Dnanobind_DIR="$(python -m nanobind --cmake_dir)" >/dev/null
cmake --build "$arm/cmake" -- --quiet
rm -rf "$arm/site/gnnreduce"
cp -r gnnreduce "$arm/site"
cp "$arm"/cmake/_native.*so "$arm/site/gnnreduce/_native.so"

echo "NEON instructions on four floats or two doubles:"
for kernel in additive aggregate attention dense pairwise polynomial program search unsorted_sum; do
  object="$(find "$arm/cmake" -name "$kernel.cpp.o")"
  # grep fails, and so ends the script, if it finds none.
  count="$(aarch64-linux-gnu-objdump -d "$object" | grep -cE 'f(mla|mul|add)\s+v[0-9]+\.(4s|2d)')"
  echo "  $kernel: $count"
done

on_arm=(qemu-aarch64 -L "$root" -E PYTHONPATH="$arm/site" "$root/usr/bin/python$version" -P)
python tests/arm/results.py save "$arm/results.pt"
"${on_arm[@]}" tests/arm/results.py compare "$arm/results.pt"
"${on_arm[@]}" -m pytest -q -k "neon or cpu" -p no:cacheprovider \
  tests/ops/test_{properties,attention,cases}.py tests/backends/test_kernels.py tests/core/test_maps.py "$@"
