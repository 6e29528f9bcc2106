# The op tests, compiled once for every program that has a device to run them on.
add_library(tacit_op_tests OBJECT
  attention_test.cpp cache_test.cpp compression_test.cpp harness.cpp hyper_connections_test.cpp
  ngram_test.cpp pooling_test.cpp products_test.cpp recurrence_test.cpp routing_test.cpp
  row_ops_test.cpp tensor_test.cpp tree_test.cpp)
target_link_libraries(tacit_op_tests PUBLIC tacit_backend tacit_test_support)
target_compile_options(tacit_op_tests PRIVATE -O0)
# The harness draws millions of random numbers.
set_source_files_properties(harness.cpp PROPERTIES COMPILE_OPTIONS -O1)

tacit_test(backend
  SOURCES cpu_variants.cpp expert_cache_test.cpp fp8_test.cpp placement_test.cpp
          small_floats_test.cpp top_k_test.cpp
  LIBRARIES tacit_op_tests)
if(TARGET tacit_checkpoint)  # which a cross build leaves out
  tacit_test(backend_conformance
    SOURCES conformance_test.cpp
    LIBRARIES tacit_backend tacit_checkpoint
    LABEL conformance)
endif()

if(CMAKE_BUILD_TYPE STREQUAL "Release" AND NOT TACIT_SANITIZE)
  get_target_property(kernel_objects tacit_backend SOURCES)
  list(FILTER kernel_objects INCLUDE REGEX TARGET_OBJECTS)
  add_test(NAME Kernels.ShareNoSymbolBetweenInstructionSets
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=${kernel_objects}"
            -P ${CMAKE_CURRENT_SOURCE_DIR}/check_kernel_symbols.cmake)
  set_tests_properties(Kernels.ShareNoSymbolBetweenInstructionSets PROPERTIES LABELS unit)
endif()
