tacit_library(hub
  SOURCES cache.cpp checksum.cpp copies.cpp download.cpp foreign_types.cpp headers.cpp http.cpp
          hub.cpp listing.cpp name.cpp partial_blob.cpp selection.cpp settings.cpp stored.cpp update.cpp
  PUBLIC tacit_base
  PRIVATE tacit_checkpoint CURL::libcurl OpenSSL::Crypto nlohmann_json::nlohmann_json)
