#include "cli/api_key.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "base/error.h"
#include "base/files.h"
#include "chat/white_space.h"

namespace tacit {
namespace {

std::string checked_key(std::string_view text, std::string_view source) {
  const std::string_view key = trimmed(text);
  if (key.empty()) fail("{} is empty; to serve without a key, leave it out", source);
  if (std::ranges::any_of(key, [](uint8_t byte) { return byte < ' ' || byte == 0x7f; })) {
    fail("{} must hold one key, on one line", source);
  }
  return std::string(key);
}

}  // namespace

std::string read_api_key(const ApiKeySources& sources) {
  if (sources.key) return checked_key(*sources.key, "--api-key");
  if (sources.file) {
    return checked_key(read_text_file(*sources.file), "--api-key-file " + sources.file->string());
  }
  const char* variable = std::getenv("TACIT_API_KEY");
  return variable != nullptr ? checked_key(variable, "TACIT_API_KEY") : "";
}

}  // namespace tacit
