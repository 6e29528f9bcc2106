#pragma once

#include <memory>
#include <string>

#include "chat/chat_model.h"
#include "checkpoint/checkpoint.h"
#include "engine/generation.h"
#include "grammar/compiler.h"
#include "tokenizer/tokenizer.h"

namespace tacit {

class ResponseStore;
std::shared_ptr<ResponseStore> make_response_store();

// A loaded model, as the API sees it. It does not own the generator, the tokenizer or `chat`.
struct ServedModel {
  std::string name;
  Generator& generator;
  const Tokenizer& tokenizer;
  const ChatModel* chat = nullptr;  // without one, chat requests are refused
  GenerationDefaults defaults;
  bool handoff_on_empty = false;  // an empty last message of the user's asks for a handoff
  std::shared_ptr<const GrammarCompiler> grammars = std::make_shared<GrammarCompiler>(tokenizer);
  std::shared_ptr<ResponseStore> responses = make_response_store();
};

}  // namespace tacit
