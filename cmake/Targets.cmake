# Most of a file's time goes to headers and templates that its neighbours use too, so a target's files
# are compiled in batches. Their private names must therefore differ.
option(TACIT_UNITY_BUILD "Compile several files at once: a much faster first build, slower edits" ON)
set(CMAKE_UNITY_BUILD ${TACIT_UNITY_BUILD})
set(CMAKE_UNITY_BUILD_BATCH_SIZE 16 CACHE STRING "Files that are compiled at once")
# GCC takes a batch's files for headers, where a member of a private type would be a mistake.
add_cxx_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

# tacit_library(NAME SOURCES ... [PUBLIC libraries...] [PRIVATE libraries...])
# Adds the static library tacit_NAME. Headers are included by their path below src/.
function(tacit_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(tacit_${name} STATIC ${arg_SOURCES})
  target_include_directories(tacit_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(tacit_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# tacit_test(NAME SOURCES ... LIBRARIES ... [LABEL label])
# Adds the GoogleTest program NAME_test. The label is "unit" unless given.
function(tacit_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "LABEL" "SOURCES;LIBRARIES")
  if(NOT arg_LABEL)
    set(arg_LABEL unit)
  endif()
  if(TACIT_SANITIZE AND arg_LABEL STREQUAL "conformance")
    set(exclusion EXCLUDE_FROM_ALL)  # no check runs these under a sanitizer
  endif()
  add_executable(${name}_test ${exclusion} ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${arg_LIBRARIES} tacit_test_support GTest::gmock_main)
  # Test bodies take far longer to optimise than to run.
  target_compile_options(${name}_test PRIVATE -O0)
  # CTest remembers the names that it has found, and would pass one that no longer matches a test.
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES LABELS ${arg_LABEL} TIMEOUT 600
                                  FAIL_REGULAR_EXPRESSION "Running 0 tests")
endfunction()
