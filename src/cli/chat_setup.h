#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

namespace tacit {

class ChatModel;
class Checkpoint;
class Tokenizer;

// The flags about chat templates.
struct TemplateOptions {
  std::optional<std::filesystem::path> file;
  std::string default_variables = "{}";
};

// Null, after a warning, if there is no usable template: the model can still complete text.
// Throws an Error if what should be the template is something else, or `options.file` is unusable.
std::unique_ptr<ChatModel> make_chat_model(const TemplateOptions& options, bool deterministic,
                                           const Checkpoint& checkpoint,
                                           const Tokenizer& tokenizer);

}  // namespace tacit
