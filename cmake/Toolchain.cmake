# Language level, warnings and sanitizers, for every target.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

# The kernels unroll and vectorise by hand, and -O3 only slows the build of the rest.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# ccache is told to leave the checkout's path out of its keys, so that checkouts share objects.
find_program(CCACHE_PROGRAM ccache)
foreach(language CXX CUDA)
  if(CCACHE_PROGRAM AND NOT CMAKE_${language}_COMPILER_LAUNCHER)
    set(CMAKE_${language}_COMPILER_LAUNCHER
        env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE_PROGRAM})
  endif()
endforeach()

# add_compile_options() for C++ alone: nvcc has options of its own.
function(add_cxx_options)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${ARGN}>")
endfunction()

# Unity files include their sources by absolute path, which __FILE__ would carry into the object. Without
# that path, checkouts share ccache's objects.
add_cxx_options(-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)

# Multiply-adds are fused only where the source says so. That keeps results independent of what the
# optimiser does with each copy of a loop.
add_cxx_options(-ffp-contract=off)

add_cxx_options(-Wall -Wextra -Wshadow -Wnon-virtual-dtor -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 reports these inside its own std::string and intrinsics headers.
  add_cxx_options(-Wno-restrict -Wno-maybe-uninitialized)
endif()
if(TACIT_WARNINGS_AS_ERRORS)
  add_cxx_options(-Werror)
endif()

if(TACIT_SANITIZE)
  add_cxx_options(-fsanitize=${TACIT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${TACIT_SANITIZE})
endif()

include(${CMAKE_CURRENT_LIST_DIR}/Cuda.cmake)
