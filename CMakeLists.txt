cmake_minimum_required(VERSION 3.18...3.30)
project(gnnreduce LANGUAGES CXX)

option(GNNREDUCE_EMULATE "For tests: emulate 512-bit vectors if this processor has none" OFF)
option(GNNREDUCE_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
# There are no C++ modules, and Clang would need clang-scan-deps to find that out.
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

set(csrc gnnreduce/csrc)
set(cpu ${csrc}/cpu)
set(sources bindings/module bindings/edge_lists bindings/launch bindings/neighbors bindings/sampling
            bindings/sparse bindings/tensors cpu/runtime/prefetch cpu/runtime/threads
            edge_lists/ids edge_lists/merge neighbors/images neighbors/order neighbors/triplets
            sampling/sampler sampling/subgraphs sampling/walks sparse/product sparse/winners)
list(TRANSFORM sources REPLACE ".+" "${csrc}/\\0.cpp")
nanobind_add_module(_native STABLE_ABI NOMINSIZE ${sources})
target_link_libraries(_native PRIVATE ${CMAKE_DL_LIBS})

if(GNNREDUCE_SANITIZE)
  set(sanitize -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_options(_native PRIVATE ${sanitize})
  target_link_options(_native PRIVATE ${sanitize})
  list(APPEND sanitize -O1 -g1)
endif()

# Compiles the kernels into the namespace `name`. Add the lowest instruction set first: of inline
# library functions that several of them use, the linker keeps the first copy.
function(add_engine name vector_bytes)
  set(kernels attention/additive reductions/aggregate attention/attention dense reductions/elements
              engine reductions/index reductions/pairwise fusion/polynomial fusion/program
              reductions/unsorted_sum)
  list(TRANSFORM kernels REPLACE ".+" "${cpu}/\\0.cpp")
  add_library(${name} OBJECT ${kernels} ${csrc}/neighbors/farthest.cpp ${csrc}/neighbors/search.cpp)
  target_compile_definitions(${name} PRIVATE GNNREDUCE_ISA=${name}
                                             GNNREDUCE_VECTOR_BYTES=${vector_bytes})
  # Integer sums wrap, as torch's do. No vector is passed between engines, so their ABI is moot.
  target_compile_options(${name} PRIVATE -O2 -fwrapv -ffp-contract=fast -Wall -Wextra -Wno-psabi
                                         ${ARGN} ${sanitize})
  target_sources(_native PRIVATE $<TARGET_OBJECTS:${name}>)
  string(TOUPPER ${name} upper)
  target_compile_definitions(_native PRIVATE GNNREDUCE_HAS_${upper})
endfunction()

# The other kernels are vectorised by hand; the plain loops of these are left to the compiler.
set_source_files_properties(${cpu}/reductions/index.cpp ${csrc}/neighbors/search.cpp
                            PROPERTIES COMPILE_OPTIONS -O3)
set_source_files_properties(${csrc}/sparse/winners.cpp
                            PROPERTIES COMPILE_OPTIONS "-fopenmp-simd;-fno-trapping-math")

add_engine(baseline 16)
if(GNNREDUCE_EMULATE)
  include(CheckCXXSourceRuns)
  check_cxx_source_runs([[int main() { return !__builtin_cpu_supports("avx512bw"); }]]
                        GNNREDUCE_RUNS_AVX512)
  if(NOT GNNREDUCE_RUNS_AVX512)
    add_engine(emulated512 64 -O1)
  endif()
endif()

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" GNNREDUCE_X86)
if(GNNREDUCE_X86)
  set(avx2 -mavx2 -mfma -mf16c -mtune=haswell)
  add_engine(avx2 32 ${avx2})
  if(NOT GNNREDUCE_SANITIZE)
    add_engine(avx512 64 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  endif()
endif()

install(TARGETS _native LIBRARY DESTINATION gnnreduce)
