#include "checkpoint/hub/selection.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/error.h"
#include "checkpoint/config_readers.h"
#include "checkpoint/gguf_shards.h"
#include "checkpoint/json_file.h"
#include "checkpoint/model_files.h"

namespace tacit {
namespace {

namespace fs = std::filesystem;
using Paths = std::set<std::string>;

constexpr const char* kIndex = "model.safetensors.index.json";
constexpr std::array kOptionalFiles = {"generation_config.json", "special_tokens_map.json",
                                       "chat_template.jinja", "chat_template.json"};

void require(const Paths& available, const std::string& path, Selection& selection) {
  if (!available.contains(path)) fail("it has no {}", path);
  selection.files.push_back(path);
}

// Such as "q4_k_m", "iq2_xxs" or "bf16", but not "qwen3".
bool starts_with_type(std::string_view name) {
  constexpr std::array<std::string_view, 8> kPrefixes = {"q",  "iq", "tq",   "f",
                                                         "bf", "fp", "mxfp", "nvfp"};
  const size_t digit = name.find_first_of("0123456789");
  return digit != std::string_view::npos &&
         std::ranges::find(kPrefixes, name.substr(0, digit)) != kPrefixes.end();
}

// "UD-Q4_K_XL" of "GLM-5-UD-Q4_K_XL". A name without a type is its own quant.
std::string quant_of(const std::string& name) {
  const std::string folded = lower_case(name);
  for (size_t begin = name.size(); begin-- > 1;) {
    const bool starts_word = name[begin - 1] == '-' || name[begin - 1] == '.';
    if (!starts_word || !starts_with_type(std::string_view(folded).substr(begin))) continue;
    return name.substr(folded.substr(0, begin).ends_with("-ud-") ? begin - 3 : begin);
  }
  return name;
}

// One file of each model, by its path less the shard number and the extension.
std::map<std::string, std::string> gguf_models(const Paths& available) {
  constexpr std::string_view kExtension = ".gguf";
  std::map<std::string, std::string> models;
  for (const std::string& path : available) {
    if (!lower_case(path).ends_with(kExtension) || is_gguf_companion(path)) continue;
    const std::optional<ShardName> shard = parse_shard_name(path);
    models.emplace(shard ? shard->stem : path.substr(0, path.size() - kExtension.size()), path);
  }
  return models;
}

// A model goes by its quant, its folder, its name or its path.
bool is_called(const fs::path& stem, std::string_view quant) {
  const std::string name = stem.filename();
  const std::array<std::string, 5> names = {quant_of(name), stem.parent_path(), name,
                                            name + ".gguf", stem};
  return std::ranges::any_of(names,
                             [&](const auto& one) { return lower_case(one) == lower_case(quant); });
}

std::string choose_gguf(const Paths& available, std::string_view quant) {
  const auto models = gguf_models(available);
  if (models.empty()) {
    fail("it has no {}",
         quant.empty() ? "safetensors or GGUF model" : "GGUF file, and so no quants");
  }
  std::vector<std::string> matches;
  Paths quants;
  for (const auto& [stem, path] : models) {
    if (quant.empty() || is_called(stem, quant)) matches.push_back(stem);
    quants.insert(quant_of(fs::path(stem).filename()));
  }
  if (matches.size() == 1) return models.at(matches[0]);
  if (quant.empty()) fail("name a quant, as owner/repo:QUANT, out of {}", fmt::join(quants, ", "));
  if (matches.empty()) fail("it has no quant {}, only {}", quant, fmt::join(quants, ", "));
  fail("{} is ambiguous; in its place, give one of {}", quant, fmt::join(matches, ", "));
}

Selection select_gguf(const Paths& available, std::string_view quant, ModelPart part) {
  const std::string path = choose_gguf(available, quant);
  const std::optional<ShardName> shard = parse_shard_name(path);
  if (!shard) return {{path}, path};
  Selection selection{.entry = shard->sibling(1)};
  require(available, selection.entry, selection);
  for (int64_t number = 2; part == ModelPart::kWhole && number <= shard->count; ++number) {
    require(available, shard->sibling(number), selection);
  }
  return selection;
}

Selection select_tokenizer(const Paths& available) {
  Selection selection{.entry = "tokenizer.json"};
  if (available.contains("tokenizer_config.json")) selection.files = {"tokenizer_config.json"};
  require(available, "tokenizer.json", selection);
  return selection;
}

Selection select_safetensors(const Paths& available, FetchFile fetch) {
  Selection selection{.files = select_tokenizer(available).files};
  for (const char* path : kOptionalFiles) {
    if (available.contains(path)) selection.files.emplace_back(path);
  }
  require(available, "config.json", selection);
  // An unsupported model is refused before hours are spent on its weights.
  read_json_config(JsonObject::read(fetch("config.json")));
  Paths weights;
  if (available.contains(kIndex)) {
    selection.files.emplace_back(kIndex);
    const auto map = JsonObject::read(fetch(kIndex)).get<JsonObject>("weight_map");
    for (const std::string& tensor : map.keys()) weights.insert(map.get<std::string>(tensor));
  } else {
    weights = {"model.safetensors"};
  }
  for (const std::string& path : weights) require(available, path, selection);
  return selection;
}

}  // namespace

Selection select_files(const Paths& available, std::string_view quant, ModelPart part,
                       FetchFile fetch) {
  if (quant.empty() && part == ModelPart::kVocabulary && available.contains("tokenizer.json")) {
    return select_tokenizer(available);
  }
  if (quant.empty() && (available.contains(kIndex) || available.contains("model.safetensors"))) {
    return select_safetensors(available, fetch);
  }
  return select_gguf(available, quant, part);
}

}  // namespace tacit
