#include <csignal>
#include <cstdlib>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "chat/chat_model.h"
#include "cli/commands.h"
#include "cli/stop_signals.h"
#include "tokenizer/tokenizer.h"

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

// Null if there is no usable template: the model can still complete text.
std::unique_ptr<ChatModel> make_chat_model(const ServeOptions& options,
                                           const Checkpoint& checkpoint,
                                           const Tokenizer& tokenizer) {
  const ChatFormat& format = checkpoint.chat_format();
  ChatOptions chat{.default_variables = options.default_template_variables,
                   .stop_tokens = checkpoint.generation_defaults().stop_tokens};
  if (options.engine.backend.deterministic) chat.remembered_tokens = 0;
  if (options.chat_template) {
    return std::make_unique<ChatModel>(template_from_file(*options.chat_template, format),
                                       tokenizer, std::move(chat));
  }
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

}  // namespace

void run_serve(const ServeOptions& options) {
  exit_on_stop_signal();
  std::signal(SIGPIPE, SIG_IGN);  // a reader of the log may go away

  // A port in use is reported before minutes are spent on loading, and /health answers meanwhile.
  Server server(options.server);

  PreparedModel model = prepare_model(options.engine);
  const Tokenizer tokenizer(model.checkpoint.vocabulary());
  const std::unique_ptr<ChatModel> chat = make_chat_model(options, model.checkpoint, tokenizer);
  GenerationDefaults defaults = model.checkpoint.generation_defaults();
  const std::unique_ptr<Engine> engine = start_engine(std::move(model));

  defer_stop_signal();
  server.serve({.name = options.served_model_name.value_or(options.engine.model),
                .generator = *engine,
                .tokenizer = tokenizer,
                .chat = chat.get(),
                .defaults = std::move(defaults)});
  log::info("listening on {}", server.url());

  wait_for_stop_signal();
  log::info("stopping");
  server.stop();
  // The step that the engine is in could take a minute, so it is waited for only to save the cache.
  if (options.engine.kv_cache_dir) engine->stop();
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace tacit
