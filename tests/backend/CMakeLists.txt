tacit_test(backend
  SOURCES attention_test.cpp cache_test.cpp harness.cpp placement_test.cpp products_test.cpp
          random_weights.cpp routing_test.cpp tensor_test.cpp
  LIBRARIES tacit_backend)
# The harness draws millions of random numbers.
set_source_files_properties(harness.cpp random_weights.cpp PROPERTIES COMPILE_OPTIONS -O1)

if(CMAKE_BUILD_TYPE STREQUAL "Release" AND NOT TACIT_SANITIZE)
  get_target_property(kernel_objects tacit_backend SOURCES)
  list(FILTER kernel_objects INCLUDE REGEX TARGET_OBJECTS)
  add_test(NAME Kernels.ShareNoSymbolBetweenInstructionSets
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=${kernel_objects}"
            -P ${CMAKE_CURRENT_SOURCE_DIR}/check_kernel_symbols.cmake)
  set_tests_properties(Kernels.ShareNoSymbolBetweenInstructionSets PROPERTIES LABELS unit)
endif()
