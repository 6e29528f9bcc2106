#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "checkpoint/assembly/model_tensors.h"
#include "checkpoint/model_source.h"
#include "checkpoint/safetensors/outline.h"
#include "checkpoint/tensor_table.h"
#include "tokenizer/vocabulary.h"

namespace tacit {

// What the model's files say about generating from it. An empty field is one they leave open.
struct GenerationDefaults {
  std::optional<float> temperature;
  std::optional<int64_t> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  std::vector<TokenId> stop_tokens;
};

struct ChatFormat {
  std::optional<std::string> template_source;
  std::optional<std::string> tool_template_source;    // the one named "tool_use", if there is one
  std::map<std::string, std::string> special_tokens;  // template variables, such as bos_token
  std::optional<std::string>
      problem;  // why the templates cannot be read, which --chat-template mends
};

// A model's files, opened in place: one config and named tensors, whatever the format.
class Checkpoint final : public ModelSource {
 public:
  // `path` is a GGUF file, any one of its shards, or a folder. Reads headers only. Throws an Error
  // that names the file and the cause. `overrides` is the JSON of --hf-overrides, if any.
  static Checkpoint open(const std::filesystem::path& path, std::string_view overrides = {});

  // A model that can be sized and timed, with no vocabulary, from its config.json alone.
  static Checkpoint open_outline(const std::filesystem::path& config, const AssumedTypes& types,
                                 std::string_view overrides = {});
  const std::optional<Outline>& outline() const { return outline_; }

  const ModelConfig& config() const override { return config_; }
  const Vocabulary& vocabulary() const { return vocabulary_; }
  const GenerationDefaults& generation_defaults() const { return generation_defaults_; }
  const ChatFormat& chat_format() const { return chat_format_; }

  // Its errors name the file.
  Tensor tensor(std::string_view name, const Shape& shape) const override;
  std::vector<int64_t> integers(std::string_view name, const Shape& shape) const override;

  // Every tensor of the files, by the names that they use.
  TensorTable& stored_tensors() { return tensors_; }
  const TensorTable& stored_tensors() const { return tensors_; }
  bool is_gguf() const { return layout_.format == FileFormat::kGguf; }

  // The part of the model that one of those belongs to, such as "router".
  std::string_view role_of(std::string_view stored_name) const;

  // Tells this model from others, wherever its files are. It reads a sample of the weights.
  std::string fingerprint() const;

 private:
  Checkpoint(TensorLayout layout, TensorTable tensors);

  static Checkpoint open_gguf(const std::filesystem::path& any_shard, std::string_view overrides);
  static Checkpoint open_safetensors(const std::filesystem::path& folder,
                                     std::string_view overrides);

  // `settings` are those that the user may have overridden.
  void check_weights(const JsonObject& settings) const;
  void fit_vocabulary();

  TensorLayout layout_;
  TensorTable tensors_;
  std::optional<Outline> outline_;
  ModelConfig config_;
  Vocabulary vocabulary_;
  GenerationDefaults generation_defaults_;
  ChatFormat chat_format_;
};

// What a model's files hold, whether or not it can be run.
struct StoredModel {
  std::string architecture;  // as its files spell it
  TensorLayout layout;       // with only the usual names
  TensorTable tensors;
};

// `path` is as for Checkpoint::open().
StoredModel read_stored_model(const std::filesystem::path& path);

// Only the vocabulary of the model at `path`, which may also be a GGUF without weights, a
// tokenizer.json or a tiktoken.model.
Vocabulary read_vocabulary(const std::filesystem::path& path);

}  // namespace tacit
