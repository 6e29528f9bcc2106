#include "checkpoint/checkpoint.h"

#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/assembly/integers.h"
#include "checkpoint/families/family.h"
#include "checkpoint/fingerprint.h"
#include "checkpoint/gguf/shards.h"
#include "checkpoint/json_file.h"
#include "checkpoint/model_files.h"
#include "checkpoint/overrides.h"
#include "checkpoint/safetensors/file.h"
#include "checkpoint/vocabulary/generation_readers.h"
#include "checkpoint/vocabulary/readers.h"
#include "checkpoint/vocabulary/tiktoken.h"
#include "checkpoint/weight_checks.h"

namespace tacit {
namespace {

namespace fs = std::filesystem;

bool is_folder(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

// A safetensors or JSON file stands for the folder that it is in.
bool is_hf_file(const fs::path& path) {
  return (path.extension() == ".safetensors" || path.extension() == ".json") && is_present(path);
}

fs::path folder_of(const fs::path& file) {
  return file.has_parent_path() ? file.parent_path() : ".";
}

}  // namespace

Checkpoint::Checkpoint(TensorLayout layout, TensorTable tensors)
    : layout_(std::move(layout)), tensors_(std::move(tensors)) {}

Checkpoint Checkpoint::open(const fs::path& path, std::string_view overrides) {
  const fs::path model = locate_model(path);
  if (is_folder(model)) return open_safetensors(model, overrides);
  return is_hf_file(model) ? open_safetensors(folder_of(model), overrides)
                           : open_gguf(model, overrides);
}

Checkpoint Checkpoint::open_gguf(const fs::path& any_shard, std::string_view overrides) {
  const GgufFile file = open_first_shard(any_shard);
  const Family& family = family_of(file);
  Checkpoint model({.format = FileFormat::kGguf, .names = family.tensor_names},
                   read_gguf_tensors(file));
  const auto architecture = file.get<std::string>("general.architecture");
  for (const ModuleName& entry : family.tensor_names) {
    const std::string key = fmt::format("{}.{}", architecture, entry.gguf.name);
    if (!entry.gguf.outside_layers || !file.has(key)) continue;
    model.tensors_.add({file.map_integers(key, fmt::format("{}.weight", entry.gguf.name))});
  }
  const JsonObject stated = gguf_overrides(overrides, architecture);
  model.config_ = read_gguf_config(file, model.tensors_, stated);
  stated.require_overrides_used();
  model.check_weights(stated);
  model.vocabulary_ = read_gguf_vocabulary(file);
  model.fit_vocabulary();
  model.generation_defaults_ =
      read_gguf_generation_defaults(file, family, model.vocabulary_, model.config_.vocabulary);
  model.chat_format_ = read_gguf_chat_format(file, family, model.vocabulary_);
  return model;
}

Checkpoint Checkpoint::open_safetensors(const fs::path& folder, std::string_view overrides) {
  if (!has_safetensors(folder)) {
    fail("{}: the folder holds no GGUF or safetensors model", folder.string());
  }
  // The config comes first, since it gives the better reason for refusing a model.
  const JsonObject json = read_overridden_config(folder / "config.json", overrides);
  ModelConfig config = read_json_config(json);
  const Family& family = family_of(json);
  Checkpoint model({.format = FileFormat::kSafetensors,
                    .names = family.tensor_names,
                    .mtp_module = family.mtp_module,
                    .quantisation = read_quantisation(json)},
                   read_safetensors_folder(folder, family.tensor_names));
  model.layout_.locate_language_model(model.tensors_);
  for (const char* output : {"lm_head.weight", "lm_head.weight_packed", "lm_head.qweight"}) {
    if (model.tensors_.has(model.layout_.prefix + output)) config.tied_embeddings = false;
  }
  model.config_ = std::move(config);
  model.check_weights(language_config(json));
  model.vocabulary_ = read_hf_vocabulary(folder);
  model.fit_vocabulary();
  model.generation_defaults_ =
      read_hf_generation_defaults(json, model.vocabulary_, model.config_.vocabulary);
  model.chat_format_ = read_hf_chat_format(folder, family);
  json.require_overrides_used();
  return model;
}

Checkpoint Checkpoint::open_outline(const fs::path& config, const AssumedTypes& types,
                                    std::string_view overrides) {
  const JsonObject json = read_overridden_config(config, overrides);
  Checkpoint model({.format = FileFormat::kSafetensors}, TensorTable(config));
  model.config_ = read_json_config(json);
  model.outline_.emplace(json, std::ssize(model.config_.layers), types);
  return model;
}

Tensor Checkpoint::tensor(std::string_view name, const Shape& shape) const {
  if (outline_) return outline_->tensor(name, shape);
  return assemble_tensor(tensors_, layout_, config_, name, shape);
}

std::vector<int64_t> Checkpoint::integers(std::string_view name, const Shape& shape) const {
  if (outline_) return placeholder_integers(name, shape);
  return assemble_integers(tensors_, layout_, config_, name, shape);
}

std::string_view Checkpoint::role_of(std::string_view stored_name) const {
  return stored_tensor_role(layout_, config_.layers, stored_name);
}

std::string Checkpoint::fingerprint() const {
  return model_fingerprint(config_, tensors_);
}

// A user who states the number of layers may want only the first few.
void Checkpoint::check_weights(const JsonObject& settings) const {
  if (!settings.is_overridden("num_hidden_layers")) check_layer_count(tensors_, layout_, config_);
  check_optional_weights(tensors_, layout_, config_);
}

// Some copies of Llama 2 add a "<pad>" for which the embedding has no row.
void Checkpoint::fit_vocabulary() {
  const int64_t rows = config_.vocabulary;
  const Tensor embedding = tensor("token_embd.weight", {rows, config_.hidden});
  const int64_t tokens = vocabulary_.size();
  if (tokens <= rows) return;
  const std::string problem =
      fmt::format("has {} rows, too few for the {} tokens of {}", rows, tokens, vocabulary_.source);
  if (!vocabulary_.drop_special_tokens_from(static_cast<TokenId>(rows))) {
    reject_tensor(embedding, problem);
  }
  log::warning("the embedding {}; the rest are read as ordinary text", problem);
}

StoredModel read_stored_model(const fs::path& path) {
  const fs::path model = locate_model(path);
  if (!is_folder(model) && !is_hf_file(model)) {
    const GgufFile file = open_first_shard(model);
    return {.architecture = file.get<std::string>("general.architecture"),
            .tensors = read_gguf_tensors(file)};
  }
  const fs::path folder = is_folder(model) ? model : folder_of(model);
  StoredModel stored{
      .architecture = JsonObject::read(folder / "config.json").get<std::string>("model_type"),
      .layout = {.format = FileFormat::kSafetensors},
      .tensors = read_safetensors_folder(folder)};
  if (stored.tensors.size() == 0) fail("{}: the folder holds no tensors", folder.string());
  stored.layout.locate_language_model(stored.tensors);
  return stored;
}

Vocabulary read_vocabulary(const fs::path& path) {
  if (is_folder(path)) {
    // Several quantisations of one model may lie beside its tokenizer.json.
    const fs::path model = is_present(path / "tokenizer.json") ? path : locate_model(path);
    return is_folder(model) ? read_hf_vocabulary(model) : read_vocabulary(model);
  }
  if (path.filename() == kTiktokenFile ||
      (path.extension() == ".json" && path.filename() != "config.json")) {
    return read_hf_vocabulary(path);
  }
  if (is_hf_file(path)) return read_hf_vocabulary(folder_of(path));
  return read_gguf_vocabulary(open_first_shard(path));
}

}  // namespace tacit
