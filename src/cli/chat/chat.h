#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "cli/api_key.h"
#include "cli/chat_setup.h"
#include "runtime/engine_options.h"

namespace tacit::terminal {

// What every request of a chat asks for. Whatever is unset is left to the model.
struct ReplySettings {
  double temperature = -1;  // negative if unset
  std::optional<int64_t> seed;
  std::optional<int64_t> max_tokens;  // not of a handoff
  std::optional<std::string> reasoning_effort;
};

struct Options {
  EngineOptions engine;
  TemplateOptions chat_template;
  std::optional<std::string> url;  // in place of the engine
  ApiKeySources api_key;
  std::optional<std::string> system;
  std::optional<std::filesystem::path> resume;
  std::optional<std::filesystem::path> save;
  ReplySettings replies;
};

// Chats until the user leaves, or answers once if standard input is not a terminal.
void run_chat(const Options& options);

}  // namespace tacit::terminal
