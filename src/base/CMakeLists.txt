tacit_library(base
  SOURCES error.cpp files.cpp log.cpp
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE spdlog::spdlog PkgConfig::HWLOC)
