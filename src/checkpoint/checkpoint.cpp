#include "checkpoint/checkpoint.h"

#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/families/family.h"
#include "checkpoint/fingerprint.h"
#include "checkpoint/gguf/shards.h"
#include "checkpoint/json_file.h"
#include "checkpoint/model_files.h"
#include "checkpoint/safetensors/file.h"
#include "checkpoint/vocabulary/generation_readers.h"
#include "checkpoint/vocabulary/readers.h"
#include "checkpoint/vocabulary/tiktoken.h"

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

// The config of a smaller or cut-down model would otherwise pass unnoticed. Only a
// multi-token-prediction layer, which has an eh_proj, belongs after the last.
void warn_of_extra_layers(const TensorTable& tensors, const std::string& prefix, int64_t layers,
                          const fs::path& config) {
  const std::string next = fmt::format("{}model.layers.{}.", prefix, layers);
  if (!tensors.has(next + "input_layernorm.weight") || tensors.has(next + "eh_proj.weight")) return;
  log::warning("{}: num_hidden_layers is {}, but the weights have more, which will not be run",
               config.string(), layers);
}

}  // namespace

Checkpoint::Checkpoint(TensorLayout layout, TensorTable tensors)
    : layout_(std::move(layout)), tensors_(std::move(tensors)) {}

Checkpoint Checkpoint::open(const fs::path& path) {
  const fs::path model = locate_model(path);
  if (is_folder(model)) return open_safetensors(model);
  return is_hf_file(model) ? open_safetensors(folder_of(model)) : open_gguf(model);
}

Checkpoint Checkpoint::open_gguf(const fs::path& any_shard) {
  const GgufFile file = open_first_shard(any_shard);
  const Family& family = family_of(file);
  Checkpoint model({.format = FileFormat::kGguf, .names = family.tensor_names},
                   read_gguf_tensors(file));
  model.config_ = read_gguf_config(file, model.tensors_);
  model.vocabulary_ = read_gguf_vocabulary(file);
  model.fit_vocabulary();
  model.generation_defaults_ =
      read_gguf_generation_defaults(file, family, model.vocabulary_, model.config_.vocabulary);
  model.chat_format_ = read_gguf_chat_format(file, model.vocabulary_);
  return model;
}

Checkpoint Checkpoint::open_safetensors(const fs::path& folder) {
  if (!has_safetensors(folder)) {
    fail("{}: the folder holds no GGUF or safetensors model", folder.string());
  }
  // The config comes first, since it gives the better reason for refusing a model.
  const JsonObject json = JsonObject::read(folder / "config.json");
  ModelConfig config = read_json_config(json);
  Checkpoint model({.format = FileFormat::kSafetensors,
                    .names = family_of(json).tensor_names,
                    .quantisation = read_quantisation(json)},
                   read_safetensors_folder(folder));
  if (model.tensors_.has("language_model.model.embed_tokens.weight")) {
    model.layout_.prefix = "language_model.";
  }
  for (const char* output : {"lm_head.weight", "lm_head.weight_packed"}) {
    if (model.tensors_.has(model.layout_.prefix + output)) config.tied_embeddings = false;
  }
  warn_of_extra_layers(model.tensors_, model.layout_.prefix, std::ssize(config.layers),
                       json.path());
  model.config_ = std::move(config);
  model.vocabulary_ = read_hf_vocabulary(folder);
  model.fit_vocabulary();
  model.generation_defaults_ =
      read_hf_generation_defaults(json, model.vocabulary_, model.config_.vocabulary);
  model.chat_format_ = read_hf_chat_format(folder);
  return model;
}

Checkpoint Checkpoint::open_outline(const fs::path& config, const AssumedTypes& types) {
  const JsonObject json = JsonObject::read(config);
  Checkpoint model({.format = FileFormat::kSafetensors}, TensorTable(config));
  model.config_ = read_json_config(json);
  model.outline_.emplace(json, std::ssize(model.config_.layers), types);
  return model;
}

Tensor Checkpoint::tensor(std::string_view name, const Shape& shape) const {
  if (outline_) return outline_->tensor(name, shape);
  return assemble_tensor(tensors_, layout_, config_, name, shape);
}

std::string_view Checkpoint::role_of(std::string_view stored_name) const {
  return stored_tensor_role(layout_, std::ssize(config_.layers), stored_name);
}

std::string Checkpoint::fingerprint() const {
  return model_fingerprint(config_, tensors_);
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
