#include "cli/chat_setup.h"

#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "chat/chat_model.h"
#include "chat/template_check.h"
#include "checkpoint/checkpoint.h"

namespace tacit {
namespace {

ChatTemplate template_from_file(const TemplateOptions& options, const ChatFormat& format) {
  const std::string source = read_text_file(*options.file);
  try {
    return checked_template(source, format.special_tokens, options.default_variables);
  } catch (const Error& error) {
    fail("{}: {}", options.file->string(), error.what());
  }
}

// Nothing if the model has none, or its Jinja fails. Gives `chat` the one for tools.
std::optional<ChatTemplate> own_template(const ChatFormat& format, ChatOptions& chat) {
  if (format.problem) fail("{}", *format.problem);
  try {
    if (!format.template_source) fail("the model has none");
    if (format.tool_template_source) {
      chat.tool_template = checked_template(*format.tool_template_source, format.special_tokens,
                                            chat.default_variables);
    }
    return checked_template(*format.template_source, format.special_tokens, chat.default_variables);
  } catch (const NotAChatTemplate& error) {
    fail("in the model's files, {}: mend them, or give --chat-template", error.what());
  } catch (const Error& error) {
    log::warning("no usable chat template ({}): chat requests need --chat-template", error.what());
    return std::nullopt;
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
  std::optional<ChatTemplate> chosen =
      options.file ? template_from_file(options, format) : own_template(format, chat);
  if (!chosen) return nullptr;
  auto model = std::make_unique<ChatModel>(std::move(*chosen), tokenizer, std::move(chat));
  if (!model->call_failure().empty()) {
    log::warning("the chat template fails on tool calls ({}), so it is given them as text",
                 model->call_failure());
  }
  return model;
}

}  // namespace tacit
