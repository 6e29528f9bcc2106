# What back ends and models need, without any reader of files.
tacit_library(tensor
  SOURCES blocks/codebooks.cpp quantise.cpp random_weights.cpp slicing.cpp tensor.cpp
          transform.cpp
          weight_type.cpp
  PUBLIC tacit_base)

file(GLOB families CONFIGURE_DEPENDS families/*.cpp)

tacit_library(checkpoint
  SOURCES checkpoint.cpp config_checks.cpp config_summary.cpp fingerprint.cpp json_file.cpp
          model_files.cpp overrides.cpp rope.cpp stored_tensor.cpp tensor_table.cpp
          weight_checks.cpp
          assembly/coded_rows.cpp assembly/model_tensors.cpp assembly/quantised_matrix.cpp
          assembly/integer_rows.cpp assembly/integers.cpp
          assembly/stacks.cpp assembly/tensor_names.cpp assembly/tensor_readers.cpp
          gguf/config.cpp gguf/file.cpp gguf/rope.cpp gguf/shards.cpp gguf/tensor_types.cpp
          safetensors/config.cpp safetensors/file.cpp safetensors/outline.cpp
          safetensors/quantisation.cpp safetensors/rope.cpp
          vocabulary/chat_format.cpp vocabulary/generation_defaults.cpp vocabulary/gguf.cpp
          vocabulary/json.cpp vocabulary/tiktoken.cpp
          ${families}
  PUBLIC tacit_base tacit_tensor tacit_tokenizer
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::XXHASH)

add_subdirectory(hub)
add_subdirectory(rewrite)
