tacit_library(runtime
  SOURCES advice.cpp device.cpp disk_cache.cpp drafting.cpp estimate.cpp forecast.cpp
          joint_plan.cpp manifest.cpp peer_access.cpp planned_model.cpp planner.cpp startup.cpp
          weight_record.cpp
  PUBLIC tacit_backend tacit_checkpoint tacit_engine tacit_ranks
  PRIVATE $<IF:$<BOOL:${TACIT_HAS_CUDA}>,tacit_cuda,tacit_cuda_absent> tacit_hub
          PkgConfig::XXHASH)
