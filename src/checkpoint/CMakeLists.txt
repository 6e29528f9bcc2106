# What back ends and models need, without any reader of files.
tacit_library(tensor SOURCES codebooks.cpp slicing.cpp tensor.cpp weight_type.cpp PUBLIC tacit_base)

tacit_library(checkpoint
  SOURCES chat_format.cpp checkpoint.cpp config_checks.cpp config_gguf.cpp config_json.cpp
          config_json_rope.cpp
          family.cpp fingerprint.cpp generation_defaults.cpp gguf.cpp gguf_shards.cpp json_file.cpp
          model_files.cpp outline.cpp quantisation.cpp rope.cpp safetensors.cpp stored_tensor.cpp
          tensor_table.cpp tiktoken.cpp vocabulary_gguf.cpp vocabulary_json.cpp
          assembly/coded_rows.cpp assembly/model_tensors.cpp assembly/quantised_matrix.cpp
          assembly/stacks.cpp
  PUBLIC tacit_base tacit_tensor tacit_tokenizer
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::XXHASH)

add_subdirectory(hub)
add_subdirectory(rewrite)
