# Finds the CUDA toolkit, and sets TACIT_HAS_CUDA if the back end is to be built.
# TACIT_CUDA_TARGETS is what --version says of it.

set(TACIT_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO if there is a toolkit")
set(TACIT_CUDA_ARCHITECTURES "80-real;90;120-real" CACHE STRING "As CMAKE_CUDA_ARCHITECTURES")

set(TACIT_HAS_CUDA OFF)
set(TACIT_CUDA_TARGETS none)
if(NOT TACIT_CUDA OR TACIT_SANITIZE OR CMAKE_CROSSCOMPILING)
  return()
endif()

find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
set(nvcc_release "")
if(CMAKE_CUDA_COMPILER)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_release)
  string(REGEX REPLACE ".*release ([0-9.]+).*" "\\1" nvcc_release "${nvcc_release}")
endif()
if(NOT nvcc_release VERSION_GREATER_EQUAL 12.8)
  if(TACIT_CUDA STREQUAL "AUTO")
    return()
  endif()
  message(FATAL_ERROR "TACIT_CUDA is ON, but there is no nvcc of CUDA 12.8 or later")
endif()

# Hopper's wgmma needs machine code for sm_90a, which PTX for compute_90 cannot stand in for.
set(CMAKE_CUDA_ARCHITECTURES ${TACIT_CUDA_ARCHITECTURES})
if(TACIT_CUDA_ARCHITECTURES MATCHES "(^|;)90")
  list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "^90$" "90-virtual")
  list(FILTER CMAKE_CUDA_ARCHITECTURES EXCLUDE REGEX "^90(a|-real|a-real)$")
  list(APPEND CMAKE_CUDA_ARCHITECTURES 90a-real)
endif()
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
set(TACIT_HAS_CUDA ON)

# "80-real;120" becomes "sm_80 sm_120 compute_120".
set(targets ${CMAKE_CUDA_ARCHITECTURES})
list(TRANSFORM targets REPLACE "^([0-9]+[af]?)$" "sm_\\1 compute_\\1")
list(TRANSFORM targets REPLACE "^(.*)-real$" "sm_\\1")
list(TRANSFORM targets REPLACE "^(.*)-virtual$" "compute_\\1")
list(JOIN targets " " TACIT_CUDA_TARGETS)

# CMake 3.25 knows no CUDA_STANDARD 20. As on the host, multiply-adds are fused only where the
# source says so, which also makes stored weights decode to the same floats.
set(CMAKE_CUDA_STANDARD_DEFAULT "")
string(APPEND CMAKE_CUDA_FLAGS " -std=c++20 --expt-relaxed-constexpr -fmad=false")
if(TACIT_WARNINGS_AS_ERRORS)
  string(APPEND CMAKE_CUDA_FLAGS " -Werror all-warnings")
endif()
