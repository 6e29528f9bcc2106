#pragma once

#include <cstddef>
#include <memory>

#include "base/error.h"
#include "grammar/spec.h"

namespace tacit {

class Grammar;
class Tokenizer;

// The grammars of other requests leave no room for this one, until they end.
class NoRoomForGrammar : public Error {
 public:
  NoRoomForGrammar() : Error("the grammars of other requests fill the memory set aside for them") {}
};

// Turns specifications into grammars over one vocabulary, and remembers the latest, since an agent
// sends the same tools on every turn. Safe to use from several threads at once.
class GrammarCompiler {
 public:
  // Costs nothing: the first compile() indexes the vocabulary. `tokenizer` must outlive this.
  // No grammar is added once all that are in use or remembered hold `max_bytes`.
  explicit GrammarCompiler(const Tokenizer& tokenizer, size_t max_bytes = size_t{320} << 20);
  ~GrammarCompiler();

  // For GenerationRequest::grammar; any number of requests may share the result. The work is
  // bounded, but can take a second: call it from neither the engine's thread nor the sockets'.
  // Throws an Error that names the cause if `spec` is malformed, asks for what cannot be enforced,
  // is too large, or allows no reply at all, and NoRoomForGrammar.
  std::shared_ptr<const Grammar> compile(const GrammarSpec& spec) const;

  // The same, but it gives up and returns null after some tens of milliseconds' worth of work.
  std::shared_ptr<const Grammar> compile_if_quick(const GrammarSpec& spec) const;

 private:
  struct Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace tacit
