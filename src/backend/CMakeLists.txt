tacit_library(backend
  SOURCES create.cpp fp8.cpp host_backend.cpp host_collectives.cpp profiler.cpp rank_group.cpp
          dispatch.cpp dry_backend.cpp ngrams.cpp ops.cpp recent_experts.cpp residency.cpp
          row_split.cpp self_test.cpp
          reference/compressed_attention.cpp
          reference/hyper_connections.cpp reference/linear_attention.cpp reference/maths.cpp
          reference/reference_backend.cpp
          cpu/attention.cpp cpu/ceilings.cpp cpu/cpu_backend.cpp cpu/feed_forward.cpp
          cpu/expert_cache.cpp cpu/expert_layer.cpp cpu/matrix_reader.cpp cpu/streamed_experts.cpp
          cpu/best_key_indexer.cpp cpu/window_attention.cpp
          cpu/delta_rule.cpp cpu/hyper_connections.cpp cpu/indexer.cpp cpu/segment_rows.cpp
          cpu/inputs.cpp cpu/isa.cpp cpu/latent_attention.cpp cpu/packed_matrix.cpp
          cpu/products.cpp cpu/query_strips.cpp cpu/strip.cpp cpu/top_k.cpp cpu/weight_store.cpp
          gpu_launches.cpp step_tally.cpp
  PUBLIC tacit_base tacit_tensor)
add_subdirectory(cpu)
add_subdirectory(cuda)
