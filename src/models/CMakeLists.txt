tacit_library(models
  SOURCES feed_forward.cpp grouped_attention.cpp indexer.cpp latent_attention.cpp mtp_layer.cpp
          runner.cpp small_model.cpp transformer.cpp weights.cpp
  PUBLIC tacit_backend)
