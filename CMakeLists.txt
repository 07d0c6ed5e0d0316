cmake_minimum_required(VERSION 3.18)
project(neonrpc LANGUAGES CXX)

option(NEONRPC_WERROR "Treat warnings as errors" OFF)
set(NEONRPC_BACKENDS "" CACHE STRING "Back ends to build; by default all that the target has")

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
    set(NEONRPC_BACKENDS avx2 portable)
  elseif(CMAKE_SIZEOF_VOID_P EQUAL 8)
    set(NEONRPC_BACKENDS portable)
  else()
    message(FATAL_ERROR "neonrpc's server needs a 64-bit system, and this one is 32-bit")
  endif()
endif()

file(GLOB_RECURSE KERNELS CONFIGURE_DEPENDS native/kernels/*.cpp native/runtime/*.cpp)
file(GLOB BINDINGS CONFIGURE_DEPENDS native/bindings/*.cpp)
# One translation unit parses pybind11 once.
set_source_files_properties(${BINDINGS} PROPERTIES UNITY_GROUP bindings)

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # Interleave the math functions' independent vectors, but keep the product's loads in order:
  # hoisting them spills its accumulators.
  set_source_files_properties(native/kernels/elementwise.cpp PROPERTIES
    COMPILE_OPTIONS "-fschedule-insns;-fsched-pressure")
  set_source_files_properties(native/kernels/gemm.cpp PROPERTIES
    COMPILE_OPTIONS "-fno-schedule-insns")
endif()

foreach(backend IN LISTS NEONRPC_BACKENDS)
  set(module _${backend})
  pybind11_add_module(${module} NO_EXTRAS ${KERNELS} ${BINDINGS})
  set_target_properties(${module} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  target_include_directories(${module} PRIVATE native)
  target_link_libraries(${module} PRIVATE Threads::Threads)
  target_compile_definitions(${module} PRIVATE
    NEONRPC_MODULE=${module} NEONRPC_BACKEND="${backend}" NEONRPC_BACKEND_${backend})
  # Contraction would fuse a multiply and an add on one back end and not on another.
  target_compile_options(${module} PRIVATE
    -Wall -Wextra $<$<BOOL:${NEONRPC_WERROR}>:-Werror> -ffp-contract=off -fno-math-errno)
  if(backend STREQUAL "avx2")
    target_compile_options(${module} PRIVATE -O2 -mavx2 -mfma)
  elseif(backend STREQUAL "neon")
    target_compile_options(${module} PRIVATE -O2 $<$<NOT:$<PLATFORM_ID:Darwin>>:-march=armv8-a>)
    # Boards have pages of up to 64 KiB.
    target_link_options(${module} PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-z,max-page-size=65536>)
  else()
    target_compile_options(${module} PRIVATE -O1)
  endif()
  install(TARGETS ${module} LIBRARY DESTINATION neonrpc_server)
endforeach()
