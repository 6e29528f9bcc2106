#include "cli/api_key.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <ranges>
#include <string_view>

#include "base/error.h"
#include "base/escapes.h"
#include "base/files.h"
#include "base/log.h"
#include "chat/white_space.h"

namespace tacit {
namespace {

void add_keys(std::string_view text, std::string_view source, std::vector<std::string>& keys) {
  if (is_blank(text)) fail("{} is empty; to serve without a key, leave it out", source);
  for (const auto line : std::views::split(text, '\n')) {
    const std::string_view key = trimmed(std::string_view(line.begin(), line.end()));
    if (has_control_character(key)) {
      fail("{} has a key with a control character in it", source);
    }
    if (!key.empty()) keys.emplace_back(key);
  }
}

// As in llama.cpp's files, a line that starts with # is a comment.
void add_keys_of_file(const std::filesystem::path& file, std::string_view option,
                      std::vector<std::string>& keys) {
  const std::string source = fmt::format("{} {}", option, file.string());
  add_keys(read_text_file(file), source, keys);
  std::erase_if(keys, [](const std::string& key) { return key.starts_with('#'); });
  if (keys.empty()) fail("{} has no key, since lines that start with # are comments", source);
}

}  // namespace

std::vector<std::string> read_api_keys(const std::vector<std::string>& keys,
                                       const std::optional<std::filesystem::path>& file) {
  std::vector<std::string> found;
  if (!keys.empty()) {
    for (const std::string& key : keys) add_keys(key, "--api-key", found);
  } else if (file) {
    add_keys_of_file(*file, "--api-key-file", found);
  } else if (const char* variable = std::getenv("TACIT_API_KEY")) {
    add_keys(variable, "TACIT_API_KEY", found);
  }
  return found;
}

std::vector<std::string> read_server_keys(const std::vector<std::string>& keys,
                                          const std::optional<std::filesystem::path>& file) {
  std::vector<std::string> found = read_api_keys(keys, file);
  for (const std::string name : {"VLLM_API_KEY", "LLAMA_API_KEY"}) {
    const char* variable = std::getenv(name.c_str());
    if (!found.empty() || variable == nullptr || is_blank(variable)) continue;
    std::string lines = variable;
    if (name == "LLAMA_API_KEY") std::ranges::replace(lines, ',', '\n');
    add_keys(lines, name, found);
    log::info("requests need the key in {}", name);
  }
  if (const char* path = std::getenv("LLAMA_ARG_API_KEY_FILE");
      found.empty() && path != nullptr && !is_blank(path)) {
    add_keys_of_file(path, "LLAMA_ARG_API_KEY_FILE", found);
    log::info("requests need a key from the file in LLAMA_ARG_API_KEY_FILE");
  }
  return found;
}

std::string read_api_key(const ApiKeySources& sources) {
  const std::vector<std::string> keys = read_api_keys(
      sources.key ? std::vector{*sources.key} : std::vector<std::string>(), sources.file);
  if (keys.size() > 1) fail("{} API keys are given, but a client can send only one", keys.size());
  return keys.empty() ? "" : keys.front();
}

}  // namespace tacit
