# The back ends, the models, their tests and the GPU benchmarks, for scripts/gpu-check. This is a
# project of its own because it must build on a machine that has the CUDA toolkit and no network.
# A library that is missing there is replaced from tests/stand_ins.

cmake_minimum_required(VERSION 3.22)
project(tacit_gpu_check LANGUAGES CXX)

option(TACIT_STAND_INS "Use the stand-ins even for libraries that are installed" OFF)
set(TACIT_CUDA ON CACHE STRING "")

cmake_path(SET PROJECT_SOURCE_DIR NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../../..)
set(src ${PROJECT_SOURCE_DIR}/src)
set(tests ${PROJECT_SOURCE_DIR}/tests)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
include(${PROJECT_SOURCE_DIR}/cmake/Toolchain.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/Targets.cmake)
include(GoogleTest)

find_package(Threads REQUIRED)
if(NOT TACIT_STAND_INS)
  find_package(fmt QUIET)
  find_package(GTest QUIET CONFIG)
  find_package(spdlog QUIET)
  find_package(PkgConfig QUIET)
  if(PkgConfig_FOUND)
    pkg_check_modules(HWLOC QUIET IMPORTED_TARGET hwloc)
  endif()
endif()

if(NOT TARGET fmt::fmt)
  add_library(fmt_stand_in INTERFACE)
  target_include_directories(fmt_stand_in INTERFACE ${tests}/stand_ins/fmt)
  add_library(fmt::fmt ALIAS fmt_stand_in)
endif()

if(NOT TARGET GTest::gmock)
  add_library(gtest_stand_in STATIC ${tests}/stand_ins/gtest/main.cpp)
  target_include_directories(gtest_stand_in PUBLIC ${tests}/stand_ins/gtest)
  add_library(GTest::gmock ALIAS gtest_stand_in)
  add_library(GTest::gmock_main ALIAS gtest_stand_in)
endif()

# Where `library` is missing, tacit_base gets `stand_in` in place of the one source that uses it.
function(replace_unless_found library source stand_in)
  if(NOT TARGET ${library})
    add_library(${library} INTERFACE IMPORTED GLOBAL)
    get_target_property(sources tacit_base SOURCES)
    list(REMOVE_ITEM sources ${source})
    set_target_properties(tacit_base PROPERTIES SOURCES "${sources};${tests}/stand_ins/${stand_in}")
  endif()
endfunction()

add_subdirectory(${src}/base base EXCLUDE_FROM_ALL)
replace_unless_found(spdlog::spdlog log.cpp plain_log.cpp)
replace_unless_found(PkgConfig::HWLOC topology.cpp flat_topology.cpp)
tacit_library(tensor
  SOURCES ${src}/checkpoint/blocks/codebooks.cpp ${src}/checkpoint/slicing.cpp
          ${src}/checkpoint/tensor.cpp ${src}/checkpoint/weight_type.cpp
  PUBLIC tacit_base)
add_subdirectory(${src}/backend backend EXCLUDE_FROM_ALL)
add_subdirectory(${src}/models models EXCLUDE_FROM_ALL)

add_subdirectory(${tests}/support support EXCLUDE_FROM_ALL)
add_subdirectory(${tests}/backend op_tests EXCLUDE_FROM_ALL)
add_subdirectory(${tests}/cuda cuda_tests)
target_sources(tacit_cuda_tests PRIVATE ${tests}/models/chunked_run.cpp)

add_subdirectory(${PROJECT_SOURCE_DIR}/bench/cuda bench)
