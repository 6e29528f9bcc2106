#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace tacit {

struct ApiKeySources {
  std::optional<std::string> key;
  std::optional<std::filesystem::path> file;
};

// From the first that is given of the two and TACIT_API_KEY; empty if none is. Throws an Error,
// which does not quote the key, if that source is empty or holds what no header could carry.
std::string read_api_key(const ApiKeySources& sources);

}  // namespace tacit
