cmake_minimum_required(VERSION 3.18)
project(neonrpc LANGUAGES CXX)

option(NEONRPC_WERROR "Treat warnings as errors" OFF)
set(NEONRPC_BACKENDS "" CACHE STRING "Instruction sets to build for; by default all that the target has")
set(NEONRPC_OPTIMIZE -O2 CACHE STRING "The level of optimisation")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(PYBIND11_FINDPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

if(NOT NEONRPC_BACKENDS)
  # Ask the compiler: CMAKE_SYSTEM_PROCESSOR names the host when a Mac builds for the other chip.
  include(CheckCXXSymbolExists)
  check_cxx_symbol_exists(__aarch64__ cstddef TARGETS_AARCH64)
  check_cxx_symbol_exists(__x86_64__ cstddef TARGETS_X86_64)
  if(TARGETS_AARCH64)
    set(NEONRPC_BACKENDS neon portable)
  elseif(TARGETS_X86_64)
    set(NEONRPC_BACKENDS avx2 avx512 portable)
  elseif(CMAKE_SIZEOF_VOID_P EQUAL 8)
    set(NEONRPC_BACKENDS portable)
  else()
    message(FATAL_ERROR "neonrpc's server needs a 64-bit system, and this one is 32-bit")
  endif()
endif()

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
include_directories(native)
# Contraction would fuse a multiply and an add on one back end and not on another.
add_compile_options(${NEONRPC_OPTIMIZE} -ffp-contract=off -fno-math-errno
  -Wall -Wextra $<$<BOOL:${NEONRPC_WERROR}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # Loops of a few vectors must not become calls to memset.
  add_compile_options(-fno-tree-loop-distribute-patterns)
  # GCC 12 may index a loop's arrays from null, then take that for a crash and drop its stores.
  add_compile_options(-fno-delete-null-pointer-checks)
  # Interleave independent vectors. On NEON, do so for the in-order cores, which is no loss to the
  # others, and leave loads unpaired.
  set(ON_NEON $<STREQUAL:$<TARGET_PROPERTY:NAME>,_neon>)
  set(INTERLEAVED -fschedule-insns -fsched-pressure
    $<${ON_NEON}:-mtune=cortex-a55> $<${ON_NEON}:-fno-peephole2> $<${ON_NEON}:-frename-registers>)
  set_source_files_properties(native/kernels/elementwise.cpp native/kernels/softmax.cpp
    native/kernels/elementwise_halves.cpp native/kernels/interpolate.cpp PROPERTIES COMPILE_OPTIONS "${INTERLEAVED}")
  # Keep the products' loads in order: hoisting them spills the accumulators.
  set_source_files_properties(native/kernels/gemm.cpp native/kernels/gemm_bytes.cpp
    native/kernels/gemm_halves.cpp native/kernels/integer/conv.cpp
    native/kernels/integer/depthwise.cpp
    native/kernels/conv2d/depthwise.cpp native/kernels/conv2d/planar.cpp
    native/kernels/conv2d/planar_depthwise.cpp PROPERTIES COMPILE_OPTIONS -fno-schedule-insns)
  # These are plain loops, which Clang turns into vector code without being asked.
  file(GLOB TYPED native/kernels/typed/*.cpp native/kernels/transpose_narrow.cpp
    native/kernels/integer/pack.cpp native/kernels/integer/patches.cpp)
  set_source_files_properties(${TYPED} PROPERTIES COMPILE_OPTIONS
    "-ftree-vectorize;-fvect-cost-model=dynamic;-fno-trapping-math;--param=vect-epilogues-nomask=0")
endif()

# What no instruction set changes is compiled once, and pybind11 is parsed once.
file(GLOB BINDINGS CONFIGURE_DEPENDS native/bindings/*.cpp)
file(GLOB RUNTIME CONFIGURE_DEPENDS native/runtime/*.cpp)
file(GLOB_RECURSE GRAPH CONFIGURE_DEPENDS native/graph/*.cpp)
list(FILTER BINDINGS EXCLUDE REGEX "/module.cpp$")
add_library(common OBJECT ${BINDINGS} ${GRAPH} ${RUNTIME})
set_source_files_properties(${BINDINGS} PROPERTIES UNITY_GROUP bindings)
set_source_files_properties(${GRAPH} PROPERTIES UNITY_GROUP graph)
set_target_properties(common PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
target_link_libraries(common PRIVATE pybind11::module)

file(GLOB_RECURSE KERNELS CONFIGURE_DEPENDS native/kernels/*.cpp)
set(FLAGS_neon $<$<NOT:$<PLATFORM_ID:Darwin>>:-march=armv8-a>)
set(FLAGS_avx2 -mavx2 -mfma -mf16c)
set(FLAGS_avx512 ${FLAGS_avx2} -mavx512f -mavx512dq -mavx512bw)
# The fallback is not for speed, and compiles sooner so.
set(FLAGS_portable $<$<STREQUAL:${NEONRPC_OPTIMIZE},-O2>:-O1>)

foreach(isa IN LISTS NEONRPC_BACKENDS)
  string(REPLACE avx512 avx2 backend ${isa})
  pybind11_add_module(_${isa} NO_EXTRAS native/bindings/module.cpp ${KERNELS})
  target_link_libraries(_${isa} PRIVATE common Threads::Threads)
  target_compile_options(_${isa} PRIVATE ${FLAGS_${isa}})
  target_compile_definitions(_${isa} PRIVATE NEONRPC_ISA=${isa} NEONRPC_ISA_HEADER="simd/${isa}.h"
    NEONRPC_ENTRY_POINT=PyInit__${isa} NEONRPC_BACKEND="${backend}")
  if(TARGETS_AARCH64 OR isa STREQUAL "neon")
    # Boards have pages of up to 64 KiB.
    target_link_options(_${isa} PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-z,max-page-size=65536>)
  endif()
  install(TARGETS _${isa} LIBRARY DESTINATION neonrpc_server)
endforeach()
