#pragma once

#include <optional>
#include <string>

#include "chat/parser/json_arguments.h"
#include "chat/parser/lexeme.h"
#include "chat/parser/options.h"

namespace tacit {

// Text that may be a call which has lost its opening marker: a tool's name in GLM's syntax, or an
// object in Hermes's. It is one only if a marker that belongs in a call comes next.
class UnopenedCall {
 public:
  enum class Verdict { kUndecided, kCall, kText };

  // Whether one may start with `lexeme`, after the byte `previous`.
  static bool may_start(Lexeme lexeme, char previous, const ParserOptions& options);

  explicit UnopenedCall(const ParserOptions& options) : options_(options) {}

  // Keeps the lexeme only while undecided.
  Verdict push(Lexeme lexeme);

  const LexemeLog& held() const { return held_; }

 private:
  Verdict push_in_name(Lexeme lexeme);
  Verdict push_in_object(Lexeme lexeme);

  const ParserOptions& options_;
  LexemeLog held_;
  std::string start_;  // the name, or the object's first key
  bool name_ended_ = false;
  std::optional<ObjectScanner> object_;
};

}  // namespace tacit
