tacit_library(fuzz_targets
  SOURCES request_targets.cpp seeds.cpp targets.cpp
  PUBLIC tacit_chat_fakes tacit_checkpoint tacit_engine tacit_server tacit_test_support)
tacit_test(fuzz SOURCES targets_test.cpp LIBRARIES tacit_fuzz_targets)

# scripts/fuzz builds these with the preset "fuzz", and runs them.
if(TACIT_SANITIZE MATCHES "fuzzer-no-link")
  foreach(reader gguf safetensors tokenizer request jinja reply)
    add_executable(fuzz_${reader} entry.cpp)
    target_compile_definitions(fuzz_${reader} PRIVATE TACIT_FUZZ_TARGET="${reader}")
    target_link_libraries(fuzz_${reader} PRIVATE tacit_fuzz_targets -fsanitize=fuzzer)
  endforeach()
endif()
