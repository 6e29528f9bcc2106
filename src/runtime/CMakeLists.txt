tacit_library(runtime
  SOURCES capacity.cpp device.cpp drafting.cpp estimate.cpp forecast.cpp joint_plan.cpp planning.cpp
          startup.cpp
  PUBLIC tacit_backend tacit_checkpoint tacit_engine tacit_ranks
  PRIVATE $<IF:$<BOOL:${TACIT_HAS_CUDA}>,tacit_cuda,tacit_cuda_absent> tacit_hub)
