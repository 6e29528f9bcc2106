tacit_test(checkpoint
  SOURCES assembly_test.cpp config_json_test.cpp families_test.cpp gguf_model_test.cpp
          gguf_test.cpp integer_layouts_test.cpp
          model_files_test.cpp safetensors_test.cpp slicing_test.cpp
          quantise_test.cpp sparse_families_test.cpp weight_type_test.cpp
  LIBRARIES tacit_checkpoint nlohmann_json::nlohmann_json)
tacit_test(checkpoint_conformance
  SOURCES conformance_test.cpp
  LIBRARIES tacit_checkpoint
  LABEL conformance)
