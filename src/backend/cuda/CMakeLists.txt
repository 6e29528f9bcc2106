set(host_sources
  attention_ops.cpp cache_store.cpp ceilings.cpp collectives.cpp create.cpp cuda_backend.cpp drawer.cpp
  experts.cpp gpu_matrix.cpp hang_watch.cpp host_experts.cpp link_check.cpp memory.cpp nccl.cpp
  part_sums.cpp peer_links.cpp product_shapes.cpp products.cpp row_launch.cpp row_ops.cpp row_queue.cpp step_buffer.cpp
  row_exchange.cpp step_graphs.cpp stream.cpp sum_race.cpp uploader.cpp weight_store.cpp weights_ahead.cpp
  linear_attention.cpp ngram_rows.cpp chain_graphs.cpp card_expert_cache.cpp host_poller.cpp
  fused_products.cpp logit_exchange.cpp int8_choice.cpp int8_race.cpp working_bytes.cpp)
set(kernel_sources
  attention.cu attention_merge.cu cache.cu ceilings.cu draw.cu exchange.cu expert_sum.cu
  float_product.cu indexer.cu keep_best.cu lookup.cu low_bit_product.cu low_bit_wide_product.cu
  narrow_product.cu pack.cu residual_norm.cu routing.cu row_program.cu stored_product.cu
  int8_product.cu tf32_product.cu wide_product.cu
  compress.cu convolution.cu delta_rule.cu ngrams.cu pool_keys.cu chain_layout.cu hand_over.cu
  merging_product.cu routing_product.cu staging_product.cu)
list(TRANSFORM host_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
list(TRANSFORM kernel_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/kernels/)

set_source_files_properties(${kernel_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The tests compile the same files for their emulator.
set_property(GLOBAL PROPERTY TACIT_CUDA_HOST_SOURCES ${host_sources})
set_property(GLOBAL PROPERTY TACIT_CUDA_KERNEL_SOURCES ${kernel_sources})

if(TACIT_HAS_CUDA)
  tacit_library(cuda SOURCES ${host_sources} nccl_library.cpp ${kernel_sources}
                PUBLIC tacit_backend CUDA::cudart_static
                PRIVATE ${CMAKE_DL_LIBS})
else()
  tacit_library(cuda_absent SOURCES absent.cpp PUBLIC tacit_backend)
endif()
