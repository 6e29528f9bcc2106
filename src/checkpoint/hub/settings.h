#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace tacit {

struct HubSettings {
  std::string endpoint;  // without a trailing slash
  std::string token;
  std::filesystem::path cache;
  bool offline = false;

  // Empty for the system's own certificates.
  std::string ca_file;
  std::string ca_folder;

  // How long a connection may stay silent.
  std::chrono::seconds listing_timeout{10};
  std::chrono::seconds download_timeout{30};

  int connections = 4;  // files that download at once

  int attempts = 6;                                  // in a row without progress
  std::chrono::milliseconds first_retry_delay{500};  // doubles each time

  // Reads the variables that huggingface_hub reads. libcurl reads those for proxies itself.
  static HubSettings from_environment();
};

}  // namespace tacit
