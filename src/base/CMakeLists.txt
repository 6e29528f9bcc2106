tacit_library(base
  SOURCES buffer.cpp cache_scope.cpp cancellation.cpp cgroup.cpp error.cpp fatal.cpp files.cpp
          log.cpp phase.cpp progress.cpp system_memory.cpp thread_team.cpp topology.cpp
          base64.cpp
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE spdlog::spdlog OpenSSL::Crypto PkgConfig::HWLOC)
