#pragma once

#include <nlohmann/json_fwd.hpp>

#include <chrono>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace tacit {

struct RenderedPrompt {
  std::string text;
  std::vector<TextRange> user_text;  // the parts that came from the request, sorted
};

// A model's Jinja chat template. Safe to render from several threads at once.
class ChatTemplate {
 public:
  // `special_tokens` are variables such as bos_token. Throws an Error that names the line of a
  // syntax error.
  ChatTemplate(std::string_view source, std::map<std::string, std::string> special_tokens);
  ~ChatTemplate();
  ChatTemplate(ChatTemplate&&) noexcept;
  ChatTemplate& operator=(ChatTemplate&&) noexcept;

  // Renders as transformers' apply_chat_template does. `request` is an object of variables:
  // messages, add_generation_prompt, and any others. Throws an Error if the template raises one or
  // cannot handle the request. `now` is the time that the template sees, in the local time zone.
  //
  // Every string in `request` is user text, keys included, and even if its variable replaces one of
  // the special tokens. The exceptions are a message's standard role, from which templates build
  // control tokens, and the sorted ranges `markup[i]` of the content of message i.
  RenderedPrompt render(
      const nlohmann::ordered_json& request,
      std::chrono::system_clock::time_point now = std::chrono::system_clock::now(),
      std::span<const std::vector<TextRange>> markup = {}) const;

  std::string_view source() const;

 private:
  struct Implementation;
  std::unique_ptr<Implementation> implementation_;
};

// `value` as a template's tojson prints it, with a space after each comma and colon.
std::string template_json(const nlohmann::ordered_json& value);

}  // namespace tacit
