tacit_library(goldens SOURCES chunked_run.cpp goldens.cpp
  PUBLIC tacit_models tacit_test_support
  PRIVATE nlohmann_json::nlohmann_json)
target_compile_options(tacit_goldens PRIVATE -O0)

tacit_test(models
  SOURCES runner_test.cpp
  LIBRARIES tacit_checkpoint tacit_goldens)
