#include "cli/chat/chat.h"

#include "cli/flags/commands.h"
#include "cli/flags/engine.h"
#include "cli/on_ranks.h"

namespace tacit {
namespace {

void chat_on_ranks(const terminal::Options& options) {
  if (options.url) return terminal::run_chat(options);
  on_ranks<terminal::Options, terminal::run_chat>(options);
}

}  // namespace

void add_chat(const Command& program) {
  const Command command = program.subcommand("chat", "Chat with a model in the terminal");
  terminal::Options& options = command.runs(chat_on_ranks);
  add_model(command, options.engine.model);
  command.text("--url", options.url, "A running server to use in place of MODEL").type_name("URL");
  command.text("--api-key", options.api_key.key,
               "That server's key [default: TACIT_API_KEY, if it is set]");
  command.text("--api-key-file", options.api_key.file, "File that holds the key").type_name("FILE");
  command.text("--system", options.system, "The system prompt");
  command.text("--resume", options.resume, "Go on from a saved conversation or a handoff")
      .type_name("FILE");
  command
      .text("--save", options.save,
            "Where to save the conversation [default: in ~/.local/state/tacit/chats]")
      .type_name("FILE");

  terminal::ReplySettings& replies = options.replies;
  command.number("--temperature", replies.temperature, 0, 100, "0 is greedy [default: the model's]")
      .shown_default("");
  command.integer("--seed", replies.seed, {0, INT64_MAX}, "Makes sampling repeatable");
  command.integer("--max-tokens", replies.max_tokens, {1, INT32_MAX},
                  "Most tokens in a reply [default: what the context has room for]");
  command
      .text("--reasoning-effort", replies.reasoning_effort,
            "Such as high; none switches reasoning off")
      .type_name("WORD");
  add_template_options(command, options.chat_template);
  add_engine_options(command, options.engine);
  add_serving_options(command, options.engine);
  command.footer(
      "An empty line writes a handoff: a summary to carry on from. With piped input, it answers\n"
      "once and exits. With --url, the engine options are the server's, and these are not read.");
  command.validate([&options] {
    if (options.engine.model.empty() != options.url.has_value()) {
      throw WrongCall("give either MODEL or --url");
    }
    if (options.api_key.key && options.api_key.file)
      throw WrongCall("--api-key excludes --api-key-file");
    if (options.url && options.chat_template.file)
      throw WrongCall("--url excludes --chat-template");
  });
}

}  // namespace tacit
