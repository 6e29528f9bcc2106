#pragma once

#include <chrono>
#include <cstdint>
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

  // How long a whole request may take. 0 is no limit.
  std::chrono::seconds request_deadline{0};

  // The most that one request asks for. The hub's storage refuses to send a huge file whole.
  int64_t range_bytes = int64_t{1} << 30;

  int connections = 4;  // files that download at once

  int attempts = 6;                                  // in a row without progress
  std::chrono::milliseconds first_retry_delay{500};  // doubles each time

  // Reads the variables that huggingface_hub reads. libcurl reads those for proxies itself.
  static HubSettings from_environment();
};

// The endpoint that the environment names.
std::string hub_endpoint();

}  // namespace tacit
