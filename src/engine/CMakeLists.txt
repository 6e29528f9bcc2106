tacit_library(engine
  SOURCES capacity.cpp engine.cpp logits.cpp model_executor.cpp page_allocator.cpp sampler.cpp
          scheduler.cpp validation.cpp
  PUBLIC tacit_base tacit_models)
