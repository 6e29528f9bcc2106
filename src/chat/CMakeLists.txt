add_subdirectory(jinja)

tacit_library(chat
  SOURCES chat_template.cpp json.cpp prompt.cpp reply.cpp stop_strings.cpp utf8_decoder.cpp
  PUBLIC tacit_tokenizer nlohmann_json::nlohmann_json
  PRIVATE tacit_jinja)
