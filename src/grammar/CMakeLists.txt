tacit_library(grammar
  SOURCES spec.cpp
  PUBLIC tacit_base tacit_tokenizer nlohmann_json::nlohmann_json)
