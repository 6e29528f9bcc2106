tacit_library(test_support SOURCES files.cpp PUBLIC tacit_base GTest::gmock)
target_include_directories(tacit_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(tacit_test_support
                           PRIVATE TACIT_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
