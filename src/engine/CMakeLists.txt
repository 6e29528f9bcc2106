tacit_library(engine
  SOURCES constraint.cpp defragmenter.cpp engine.cpp logits.cpp model_executor.cpp
          page_allocator.cpp pool_map.cpp prefix_cache.cpp roster.cpp sampler.cpp scheduler.cpp
          scheduler_chains.cpp sequence.cpp timeline.cpp validation.cpp
          disk/block_file.cpp disk/block_store.cpp disk/disk_tier.cpp disk/file_writer.cpp
          speculation/estimates.cpp speculation/model_drafter.cpp speculation/ngram_drafter.cpp
          speculation/chain_chooser.cpp speculation/speculator.cpp
          state/snapshot_plan.cpp state/state_cache.cpp state/state_keeper.cpp
  PUBLIC tacit_base tacit_grammar tacit_models
  PRIVATE OpenSSL::Crypto PkgConfig::XXHASH)
