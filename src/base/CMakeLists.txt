tacit_library(base
  SOURCES
    base64.cpp buffer.cpp cache_scope.cpp cancellation.cpp cgroup.cpp error.cpp escapes.cpp
    fatal.cpp file_writing.cpp files.cpp log.cpp mapping_watch.cpp memory_budget.cpp phase.cpp
    progress.cpp standard_error.cpp system_memory.cpp text_decoding.cpp thread_team.cpp topology.cpp
    work_limit.cpp
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE spdlog::spdlog OpenSSL::Crypto PkgConfig::HWLOC)
