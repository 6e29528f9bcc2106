#include <csignal>
#include <cstdlib>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "chat/chat_template.h"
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

// A model without a usable template can still complete text.
std::optional<ChatTemplate> template_from_model(const ChatFormat& format) {
  try {
    if (!format.template_source) fail("the model has none");
    return ChatTemplate(*format.template_source, format.special_tokens);
  } catch (const Error& error) {
    log::warning("no usable chat template ({}): chat requests need --chat-template", error.what());
    return std::nullopt;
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
  const ChatFormat& format = model.checkpoint.chat_format();
  const std::optional<ChatTemplate> chat_template =
      options.chat_template ? template_from_file(*options.chat_template, format)
                            : template_from_model(format);
  GenerationDefaults defaults = model.checkpoint.generation_defaults();
  const std::unique_ptr<Engine> engine = start_engine(std::move(model));

  server.serve({.name = options.served_model_name.value_or(options.engine.model),
                .generator = *engine,
                .tokenizer = tokenizer,
                .chat_template = chat_template ? &*chat_template : nullptr,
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
