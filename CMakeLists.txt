cmake_minimum_required(VERSION 3.22)
project(tacit VERSION 0.1.0 LANGUAGES CXX)

option(TACIT_BUILD_TESTS "Build the C++ tests" ON)
option(TACIT_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
set(TACIT_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined or thread")

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Embed.cmake)
include(cmake/Targets.cmake)

# Lowest layer first: a folder uses only those before it.
set(TACIT_LAYERS base tokenizer grammar checkpoint backend models engine ranks chat server runtime cli)
foreach(layer IN LISTS TACIT_LAYERS)
  add_subdirectory(src/${layer})
endforeach()

add_subdirectory(bench)
add_subdirectory(packaging)

if(TACIT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
