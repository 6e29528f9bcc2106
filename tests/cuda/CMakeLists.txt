# What the emulator and a card both run, beside the op tests.
add_library(tacit_cuda_tests OBJECT
  ops_test.cpp random_model.cpp random_model_test.cpp token_drawer_test.cpp
  drafting_test.cpp golden_test.cpp recurrent_model_test.cpp sparse_ops_test.cpp
  chained_drafts.cpp fused_ops_test.cpp int8_test.cpp)
target_link_libraries(tacit_cuda_tests
  PUBLIC tacit_models tacit_test_support tacit_checkpoint tacit_engine tacit_goldens)
target_compile_options(tacit_cuda_tests PRIVATE -O0)

if(TARGET tacit_cuda)
  tacit_test(cuda
    SOURCES card_variants.cpp rank_processes.cpp real_cards_test.cpp
    LIBRARIES tacit_op_tests tacit_cuda_tests tacit_cuda
    LABEL cuda)
  tacit_test(nccl SOURCES nccl_test.cpp LIBRARIES tacit_cuda LABEL cuda)
endif()

add_subdirectory(emulator)
tacit_test(emulator SOURCES emulator_test.cpp LABEL cuda-emulated)
tacit_emulate(emulator_test)

get_property(host_sources GLOBAL PROPERTY TACIT_CUDA_HOST_SOURCES)
get_property(kernel_sources GLOBAL PROPERTY TACIT_CUDA_KERNEL_SOURCES)
tacit_library(cuda_emulated SOURCES ${host_sources} ${kernel_sources}
                                    emulated_nccl.cpp rank_processes.cpp
              PUBLIC tacit_backend tacit_goldens)
set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX SKIP_UNITY_BUILD_INCLUSION ON)
tacit_emulate(tacit_cuda_emulated)

# Tests that include the back end's own headers must see the same runtime as it does.
add_library(tacit_cuda_inner_tests OBJECT int8_choice_test.cpp)
target_link_libraries(tacit_cuda_inner_tests PUBLIC tacit_test_support tacit_cuda_emulated)
target_compile_options(tacit_cuda_inner_tests PRIVATE -O0)
tacit_emulate(tacit_cuda_inner_tests)

tacit_test(cuda_emulated
  SOURCES counts_test.cpp emulated_variants.cpp links_test.cpp offload_test.cpp sharding_test.cpp
          split_rows_test.cpp start_up_test.cpp weights_ahead_test.cpp logit_exchange_test.cpp
  LIBRARIES tacit_op_tests tacit_cuda_tests tacit_cuda_inner_tests tacit_cuda_emulated tacit_emulator
  LABEL cuda-emulated)

# The emulated back end comes first, so that the commands find it and not the real one.
tacit_test(plan_agreement
  SOURCES first_start_test.cpp plan_agreement_test.cpp
  LIBRARIES tacit_cuda_emulated tacit_emulator tacit_cli
  LABEL cuda-emulated)
