tacit_test(models
  SOURCES runner_test.cpp
  LIBRARIES tacit_checkpoint tacit_models nlohmann_json::nlohmann_json)
