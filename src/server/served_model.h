#pragma once

#include <string>

#include "chat/chat_template.h"
#include "checkpoint/checkpoint.h"
#include "engine/generation.h"
#include "tokenizer/tokenizer.h"

namespace tacit {

// A loaded model, as the API sees it. It owns nothing that it refers to.
struct ServedModel {
  std::string name;
  Generator& generator;
  const Tokenizer& tokenizer;
  const ChatTemplate* chat_template = nullptr;  // without one, chat requests are refused
  GenerationDefaults defaults;
};

}  // namespace tacit
