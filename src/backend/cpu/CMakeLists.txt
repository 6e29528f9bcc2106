# Compiles kernels/ for one instruction set, inside a namespace of the same name.
function(tacit_kernels name)
  if(DEFINED wanted_isas AND NOT name IN_LIST wanted_isas)
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "DEFINITIONS;OPTIONS")
  string(MAKE_C_IDENTIFIER ${name} identifier)
  set(target tacit_kernels_${identifier})
  add_library(${target} OBJECT
    kernels/attention.cpp kernels/ceilings.cpp kernels/linear_attention.cpp kernels/multiply.cpp
    kernels/rows.cpp kernels/table.cpp)
  if(NOT TACIT_BF16_DOT IN_LIST arg_DEFINITIONS)  # which shares these with avx512
    target_sources(${target} PRIVATE kernels/quantised.cpp)
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)  # kernels share no work
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(${target}
    PRIVATE TACIT_ISA=${identifier} TACIT_ISA_NAME="${name}" ${arg_DEFINITIONS})
  target_compile_options(${target} PRIVATE -O2 ${arg_OPTIONS})
  if(TACIT_SANITIZE MATCHES "address")
    target_compile_definitions(${target} PRIVATE TACIT_CHECKED_LOADS)
  elseif(TACIT_SANITIZE STREQUAL "thread")
    # A kernel starts no thread and takes no lock, and watching its every load costs minutes.
    target_compile_options(${target} PRIVATE -fno-sanitize=thread)
  endif()
  target_sources(tacit_backend PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

if(TACIT_SANITIZE MATCHES "address")
  # With the sanitizers' checks in its many tiles, -O2 takes minutes.
  set_source_files_properties(kernels/quantised.cpp PROPERTIES COMPILE_OPTIONS -O1)
endif()

# The instruction sets share their source, so the sanitizers take only the narrowest and one other.
if(TACIT_SANITIZE AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  file(STRINGS /proc/cpuinfo features REGEX "^flags" LIMIT_COUNT 1)
  if(features MATCHES "avx512_bf16")
    set(best avx512-bf16)
  elseif(features MATCHES "avx512_vnni")
    set(best avx512)
  else()
    set(best avx2)
  endif()
  set(TACIT_SANITIZED_ISA ${best} CACHE STRING "The tuned instruction set of a sanitized build")
  set(wanted_isas portable ${TACIT_SANITIZED_ISA})
  if(TACIT_SANITIZED_ISA STREQUAL "avx512-bf16")
    list(APPEND wanted_isas avx512)  # for its quantised.cpp
  endif()
  string(MAKE_C_IDENTIFIER ${TACIT_SANITIZED_ISA} identifier)
  target_compile_definitions(tacit_backend PRIVATE TACIT_SANITIZED_ISA=${identifier})
endif()

tacit_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512bw ${avx2} -mavx512bw -mavx512dq -mavx512vl)
  set(avx512 ${avx512bw} -mavx512vnni)
  tacit_kernels(avx2 DEFINITIONS TACIT_AVX2 TACIT_PAIRED_DOT OPTIONS ${avx2} -mtune=haswell)
  tacit_kernels(avx-vnni DEFINITIONS TACIT_AVX2 OPTIONS ${avx2} -mavxvnni -mtune=haswell)
  tacit_kernels(avx512bw DEFINITIONS TACIT_AVX512 TACIT_PAIRED_DOT OPTIONS ${avx512bw})
  tacit_kernels(avx512 DEFINITIONS TACIT_AVX512 OPTIONS ${avx512})
  tacit_kernels(avx512-bf16 DEFINITIONS TACIT_AVX512 TACIT_BF16_DOT OPTIONS ${avx512} -mavx512bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  tacit_kernels(neon DEFINITIONS TACIT_NEON OPTIONS -march=armv8.2-a+dotprod)
endif()
