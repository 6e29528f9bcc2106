tacit_library(goldens SOURCES chunked_run.cpp goldens.cpp meeting.cpp rank_runs.cpp split_steps.cpp
  PUBLIC tacit_models tacit_test_support
  PRIVATE nlohmann_json::nlohmann_json)
target_compile_options(tacit_goldens PRIVATE -O0)
# These go through every value of a collective, or of a random matrix.
set_source_files_properties(meeting.cpp PROPERTIES COMPILE_OPTIONS -O1)

tacit_test(models
  SOURCES balancing_test.cpp cached_entries_test.cpp runner_test.cpp sharding_test.cpp
          split_rows_test.cpp team_loops_test.cpp ../cuda/random_model.cpp
  LIBRARIES tacit_checkpoint tacit_goldens)

tacit_test(models_conformance
  SOURCES conformance_test.cpp
  LIBRARIES tacit_checkpoint tacit_goldens nlohmann_json::nlohmann_json
  LABEL conformance)
