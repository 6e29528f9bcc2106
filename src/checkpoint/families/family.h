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
  std::string_view model_type;    // in config.json; several may share an architecture
  RopeStyle gguf_rope_style = RopeStyle::kHalves;
  std::optional<float> gguf_rope_theta;     // for files from before the key existed
  std::optional<int64_t> default_head_dim;  // in config.json, in place of hidden / heads
  std::optional<int64_t> default_context;   // in config.json
  float default_norm_epsilon = 1e-6F;       // in config.json
  std::optional<int64_t> default_groups;    // of experts, in config.json
  bool latent_attention = false;
  std::optional<RopeStyle> indexer_rope_style;  // empty without an indexer
  std::optional<ExpertsConfig::Gating> gating;  // empty without experts
  bool qkv_bias = false;                        // even if the files do not ask for it
  bool qk_norm = false;
  std::span<const std::string_view> turn_enders;  // control tokens that end a reply
};

std::span<const Family> all_families();

// The first family whose `name`, a pointer to either of the two, is the value of `key` in
// `settings`.
template <class Settings>
const Family& read_family(const Settings& settings, std::string_view key,
                          std::string_view Family::* name) {
  const auto value = settings.template get<std::string>(key);
  std::string supported;
  for (const Family& family : all_families()) {
    if (family.*name == value) return family;
    if (supported.ends_with(family.*name)) continue;
    supported.append(supported.empty() ? "" : ", ").append(family.*name);
  }
  settings.reject(key, "is " + value + ", which is not a supported architecture (supported: " +
                           supported + ")");
}

}  // namespace tacit
