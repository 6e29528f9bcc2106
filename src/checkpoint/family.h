#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "checkpoint/model_config.h"

namespace tacit {

// What an architecture's name implies, and its files therefore do not say.
struct Family {
  std::string_view architecture;  // in GGUF
  std::string_view model_type;    // in config.json; empty if only GGUF is supported
  RopeStyle gguf_rope_style = RopeStyle::kHalves;
  std::optional<float> gguf_rope_theta;     // for files from before the key existed
  std::optional<int64_t> default_head_dim;  // in config.json, in place of hidden / heads
  std::optional<int64_t> default_context;   // in config.json
  bool latent_attention = false;
  std::optional<RopeStyle> indexer_rope_style;  // empty without an indexer
  bool experts = false;
  bool qkv_bias = false;  // even if the files do not ask for it
  bool qk_norm = false;
  std::span<const std::string_view> turn_enders;  // control tokens that end a reply
};

std::span<const Family> all_families();

// The family whose `name`, a pointer to either of the two, is the value of `key` in `settings`.
template <class Settings>
const Family& read_family(const Settings& settings, std::string_view key,
                          std::string_view Family::* name) {
  const auto value = settings.template get<std::string>(key);
  std::string supported;
  for (const Family& family : all_families()) {
    if ((family.*name).empty()) continue;
    if (family.*name == value) return family;
    supported.append(supported.empty() ? "" : ", ").append(family.*name);
  }
  settings.reject(key, "is " + value +
                           ", which is not a supported architecture in this format (supported: " +
                           supported + ")");
}

}  // namespace tacit
