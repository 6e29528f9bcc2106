tacit_library(hub
  SOURCES cache.cpp download.cpp http.cpp hub.cpp listing.cpp selection.cpp settings.cpp
  PUBLIC tacit_base
  PRIVATE tacit_checkpoint CURL::libcurl OpenSSL::Crypto nlohmann_json::nlohmann_json)
