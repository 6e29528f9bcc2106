tacit_library(models
  SOURCES compressed_attention.cpp decoder.cpp expert_balancer.cpp expert_placement.cpp
          feed_forward.cpp gated_streams.cpp grouped_attention.cpp hyper_connections.cpp indexer.cpp
          latent_attention.cpp linear_attention.cpp mtp_layer.cpp ngram_embeddings.cpp
          placement_search.cpp pooled_keys.cpp residual.cpp routed_experts.cpp run_indexer.cpp
          runner.cpp share.cpp small_model.cpp split_rows.cpp token_tables.cpp transformer.cpp
          weights.cpp dry_steps.cpp
  PUBLIC tacit_backend)
