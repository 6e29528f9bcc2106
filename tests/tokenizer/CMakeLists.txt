tacit_test(tokenizer
  SOURCES merge_queue_test.cpp splitter_test.cpp tiktoken_test.cpp tokenizer_test.cpp
          vocabulary_gguf_test.cpp vocabulary_json_test.cpp
  LIBRARIES tacit_checkpoint nlohmann_json::nlohmann_json)
tacit_test(tokenizer_conformance
  SOURCES conformance_test.cpp
  LIBRARIES tacit_checkpoint nlohmann_json::nlohmann_json
  LABEL conformance)
