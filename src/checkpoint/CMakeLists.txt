# What back ends and models need, without any reader of files.
tacit_library(tensor SOURCES blocks/codebooks.cpp slicing.cpp tensor.cpp weight_type.cpp PUBLIC tacit_base)

tacit_library(checkpoint
  SOURCES vocabulary/chat_format.cpp checkpoint.cpp config_checks.cpp gguf/config.cpp safetensors/config.cpp
          safetensors/rope.cpp
          families/family.cpp fingerprint.cpp vocabulary/generation_defaults.cpp gguf/file.cpp gguf/shards.cpp json_file.cpp
          model_files.cpp safetensors/outline.cpp safetensors/quantisation.cpp rope.cpp safetensors/file.cpp stored_tensor.cpp
          tensor_table.cpp vocabulary/tiktoken.cpp vocabulary/gguf.cpp vocabulary/json.cpp
          assembly/coded_rows.cpp assembly/model_tensors.cpp assembly/quantised_matrix.cpp
          assembly/stacks.cpp
  PUBLIC tacit_base tacit_tensor tacit_tokenizer
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::XXHASH)

add_subdirectory(hub)
add_subdirectory(rewrite)
