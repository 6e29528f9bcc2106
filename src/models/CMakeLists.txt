tacit_library(models
  SOURCES feed_forward.cpp grouped_attention.cpp indexer.cpp latent_attention.cpp runner.cpp
          transformer.cpp weights.cpp
  PUBLIC tacit_backend)
