#include "cli/chat_setup.h"

#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "chat/chat_model.h"
#include "checkpoint/checkpoint.h"

namespace tacit {
namespace {

ChatTemplate template_from_file(const std::filesystem::path& path, const ChatFormat& format) {
  const std::string source = read_text_file(path);
  try {
    return {source, format.special_tokens};
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

}  // namespace

std::unique_ptr<ChatModel> make_chat_model(const TemplateOptions& options, bool deterministic,
                                           const Checkpoint& checkpoint,
                                           const Tokenizer& tokenizer) {
  const ChatFormat& format = checkpoint.chat_format();
  ChatOptions chat{.default_variables = options.default_variables,
                   .stop_tokens = checkpoint.generation_defaults().stop_tokens};
  if (deterministic) chat.remembered_tokens = 0;
  if (options.file) {
    return std::make_unique<ChatModel>(template_from_file(*options.file, format), tokenizer,
                                       std::move(chat));
  }
  if (format.problem) fail("{}", *format.problem);
  try {
    if (!format.template_source) fail("the model has none");
    if (format.tool_template_source) {
      chat.tool_template.emplace(*format.tool_template_source, format.special_tokens);
    }
    return std::make_unique<ChatModel>(ChatTemplate(*format.template_source, format.special_tokens),
                                       tokenizer, std::move(chat));
  } catch (const Error& error) {
    log::warning("no usable chat template ({}): chat requests need --chat-template", error.what());
    return nullptr;
  }
}

}  // namespace tacit
