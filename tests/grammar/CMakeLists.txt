tacit_library(grammar_test_support SOURCES walks.cpp PUBLIC tacit_grammar GTest::gtest)
target_include_directories(tacit_grammar_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)

tacit_test(grammar
  SOURCES lark_test.cpp random_schema_test.cpp schema_test.cpp syntax_test.cpp
  LIBRARIES tacit_grammar_test_support PkgConfig::PCRE2)
target_compile_definitions(grammar_test PRIVATE PCRE2_CODE_UNIT_WIDTH=8)
