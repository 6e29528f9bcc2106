#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace tacit {

enum class Role { kSystem, kUser, kAssistant, kTool };

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // JSON text, unless the model that wrote it went wrong
};

struct Message {
  Role role = Role::kUser;
  std::string content;
  std::optional<std::string> name;
  std::optional<std::string> reasoning;     // of an assistant
  std::vector<ToolCall> tool_calls;         // by an assistant
  std::optional<std::string> tool_call_id;  // of the call that a tool answers
  bool is_handoff = false;                // an assistant's, which stands for the messages before it
  std::vector<std::string> loaded_tools;  // deferred ones, whose definitions are shown here
  // The parts of `content` that tacit wrote, sorted. Only these can yield markup tokens.
  std::vector<TextRange> markup;
};

// What the model cannot see.
enum class Media { kImage, kAudio, kVideo, kFile };

// The language of a tool that takes free text.
struct TextGrammar {
  enum class Syntax { kRegex, kLark };

  Syntax syntax = Syntax::kRegex;
  std::string definition;
};

struct Tool {
  static constexpr const char* kTextParameter = "input";

  std::string name;
  std::string definition;  // the JSON text of {"type": "function", "function": {...}}
  bool strict = false;     // its arguments are held to its schema
  // It is left out of the list at the top, and shown where a message loads it, so that loading it
  // changes nothing that is cached.
  bool deferred = false;
  std::optional<TextGrammar> text_grammar;  // of its one parameter, the string kTextParameter
};

// It never changes the prompt, so a client can vary it without losing the cache.
struct ToolChoice {
  enum class Mode { kAuto, kNone, kRequired };

  Mode mode = Mode::kAuto;
  std::vector<std::string> allowed;  // names; if empty, every tool is
  bool parallel = true;              // whether a reply may have several calls
};

struct Thinking {
  std::optional<bool> enabled;        // if empty, the template decides
  std::optional<std::string> effort;  // such as "high"
  std::optional<int64_t> budget;      // in tokens
};

// What a chat request asks of the model, whichever API it came through.
struct Conversation {
  std::vector<Message> messages;
  std::vector<Tool> tools;
  ToolChoice tool_choice;
  Thinking thinking;
  std::string template_variables = "{}";  // the JSON text of an object; they overrule `thinking`
  bool add_generation_prompt = true;
  bool continue_final_message = false;  // the reply is the rest of that assistant message
  // Some templates gather every system message at the top, so that a new one changes the whole
  // prompt. With this, they get later ones as part of the message before.
  bool keep_system_in_place = false;
};

}  // namespace tacit
