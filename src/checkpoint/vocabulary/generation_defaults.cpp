#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "checkpoint/gguf/file.h"
#include "checkpoint/json_file.h"
#include "checkpoint/safetensors/config.h"
#include "checkpoint/vocabulary/generation_readers.h"
#include "checkpoint/vocabulary/readers.h"

namespace tacit {
namespace {

// Each format's keys for the sampling settings.
struct SamplingKeys {
  std::string_view temperature, top_k, top_p, min_p, repetition_penalty;
};
constexpr SamplingKeys kGgufKeys{"general.sampling.temp", "general.sampling.top_k",
                                 "general.sampling.top_p", "general.sampling.min_p",
                                 "general.sampling.penalty_repeat"};
constexpr SamplingKeys kJsonKeys{"temperature", "top_k", "top_p", "min_p", "repetition_penalty"};

// Like vLLM, this does not look at do_sample.
template <class Settings>
GenerationDefaults read_sampling(const Settings& settings, const SamplingKeys& keys) {
  constexpr float kAboveZero = std::numeric_limits<float>::min();
  constexpr float kFinite = std::numeric_limits<float>::max();
  const auto number = [&](std::string_view key, float min, float max) {
    const std::optional<float> value = settings.template find<float>(key);
    if (value && (std::isnan(*value) || *value < min || *value > max)) {
      settings.reject(key, fmt::format("is {}, which is out of range", *value));
    }
    return value;
  };
  std::optional<int64_t> top_k = settings.template find<int64_t>(keys.top_k);
  if (top_k && *top_k < 0) top_k = 0;  // both mean every token
  return {.temperature = number(keys.temperature, 0, kFinite),
          .top_k = top_k,
          .top_p = number(keys.top_p, kAboveZero, 1),
          .min_p = number(keys.min_p, 0, 1),
          .repetition_penalty = number(keys.repetition_penalty, kAboveZero, kFinite)};
}

void add_stop_token(int64_t id, GenerationDefaults& defaults) {
  if (std::ranges::count(defaults.stop_tokens, id) == 0) {
    defaults.stop_tokens.push_back(static_cast<TokenId>(id));
  }
}

// Converters often keep only one of the ids that generation_config.json lists, and copies of a
// folder lose that file.
void add_turn_enders(const Family& family, const Vocabulary& vocabulary,
                     GenerationDefaults& defaults) {
  for (int64_t id = 0; id < std::ssize(vocabulary.types); ++id) {
    if (vocabulary.types[id] == TokenType::kControl &&
        std::ranges::count(family.turn_enders, vocabulary.tokens[id]) > 0) {
      add_stop_token(id, defaults);
    }
  }
}

template <class Settings>
int64_t checked_id(const Settings& settings, std::string_view key, int64_t id, int64_t id_count) {
  if (id < 0 || id >= id_count) {
    settings.reject(key, fmt::format("names token {}, outside the vocabulary of {}", id, id_count));
  }
  return id;
}

}  // namespace

GenerationDefaults read_gguf_generation_defaults(const GgufFile& file, const Family& family,
                                                 const Vocabulary& vocabulary, int64_t id_count) {
  GenerationDefaults defaults = read_sampling(file, kGgufKeys);
  for (const std::string_view key : {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                     "tokenizer.ggml.eom_token_id"}) {
    if (const std::optional<int64_t> id = find_gguf_token_id(file, key)) {
      add_stop_token(checked_id(file, key, *id, id_count), defaults);
    }
  }
  add_turn_enders(family, vocabulary, defaults);
  return defaults;
}

GenerationDefaults read_hf_generation_defaults(const JsonObject& config,
                                               const Vocabulary& vocabulary, int64_t id_count) {
  const JsonObject generation =
      JsonObject::read_if_present(config.path().parent_path() / "generation_config.json");
  GenerationDefaults defaults = read_sampling(generation, kJsonKeys);
  constexpr std::string_view kKey = "eos_token_id";
  for (const JsonObject& json : {generation, config, language_config(config)}) {
    if (!json.has(kKey)) continue;
    for (const int64_t id : json.get<std::vector<int64_t>>(kKey)) {
      add_stop_token(checked_id(json, kKey, id, id_count), defaults);
    }
  }
  if (vocabulary.eos) add_stop_token(*vocabulary.eos, defaults);
  add_turn_enders(family_of(config), vocabulary, defaults);
  return defaults;
}

}  // namespace tacit
