#include <nlohmann/json.hpp>

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/gguf/file.h"
#include "checkpoint/json_file.h"
#include "checkpoint/model_files.h"
#include "checkpoint/vocabulary/generation_readers.h"

namespace tacit {
namespace {

namespace fs = std::filesystem;

struct SpecialToken {
  const char* variable;  // in a template, and in tokenizer_config.json
  const char* gguf_key;
};

constexpr std::array kSpecialTokens = {
    SpecialToken{"bos_token", "tokenizer.ggml.bos_token_id"},
    SpecialToken{"eos_token", "tokenizer.ggml.eos_token_id"},
    SpecialToken{"pad_token", "tokenizer.ggml.padding_token_id"},
    SpecialToken{"unk_token", "tokenizer.ggml.unknown_token_id"},
};

constexpr std::string_view kDefault = "default";

// The key holds the default template, or a list of named ones.
std::optional<std::string> find_template(const JsonObject& json, std::string_view name) {
  constexpr std::string_view kKey = "chat_template";
  if (!json.has(kKey) || json.has_string(kKey)) {
    return name == kDefault ? json.find<std::string>(kKey) : std::nullopt;
  }
  for (const JsonObject& named : json.get<std::vector<JsonObject>>(kKey)) {
    if (named.get<std::string>("name") == name) return named.get<std::string>("template");
  }
  return std::nullopt;
}

std::string read_jinja_file(const fs::path& file) {
  std::string source = read_text_file(file);
  reject_failed_download(source, file);
  if (nlohmann::json::accept(source)) {
    fail("{}: this is JSON, not a Jinja template; its name should be chat_template.json",
         file.string());
  }
  return source;
}

std::optional<std::string> read_template(const fs::path& folder, const JsonObject& tokenizer_config,
                                         std::string_view name) {
  const fs::path file = name == kDefault
                            ? folder / "chat_template.jinja"
                            : folder / "additional_chat_templates" / (std::string(name) + ".jinja");
  if (is_present(file)) return read_jinja_file(file);
  const auto source =
      find_template(JsonObject::read_if_present(folder / "chat_template.json"), name);
  return source ? source : find_template(tokenizer_config, name);
}

// A token is its text, or an object that holds the text.
std::string read_token_text(const JsonObject& json, std::string_view key) {
  return json.has_string(key) ? json.get<std::string>(key)
                              : json.get<JsonObject>(key).get<std::string>("content");
}

void add_family_template(const Family& family, ChatFormat& format) {
  if (!format.template_source && !family.chat_template.empty()) {
    format.template_source = family.chat_template;
  }
}

}  // namespace

ChatFormat read_gguf_chat_format(const GgufFile& file, const Family& family,
                                 const Vocabulary& vocabulary) {
  ChatFormat format{
      .template_source = file.find<std::string>("tokenizer.chat_template"),
      .tool_template_source = file.find<std::string>("tokenizer.chat_template.tool_use")};
  add_family_template(family, format);
  for (const auto& [variable, key] : kSpecialTokens) {
    // Some converters write -1, signed or not, for a token that the model lacks.
    const int64_t id = file.find<int64_t>(key).value_or(-1);
    if (id >= 0 && id < vocabulary.size()) format.special_tokens[variable] = vocabulary.tokens[id];
  }
  return format;
}

ChatFormat read_hf_chat_format(const fs::path& folder, const Family& family) {
  const JsonObject config = JsonObject::read_if_present(folder / "tokenizer_config.json");
  const JsonObject older_map = JsonObject::read_if_present(folder / "special_tokens_map.json");
  ChatFormat format;
  try {
    format.tool_template_source = read_template(folder, config, "tool_use");
    format.template_source = read_template(folder, config, kDefault);
    add_family_template(family, format);
  } catch (const Error& error) {
    format.problem = error.what();
  }
  for (const SpecialToken& token : kSpecialTokens) {
    const JsonObject& json = config.has(token.variable) ? config : older_map;
    if (json.has(token.variable)) {
      format.special_tokens[token.variable] = read_token_text(json, token.variable);
    }
  }
  return format;
}

}  // namespace tacit
