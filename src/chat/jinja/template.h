#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "chat/jinja/budget.h"
#include "chat/jinja/value.h"

namespace tacit::jinja {

struct SyntaxTree;

struct Rendering {
  std::string text;
  std::vector<TextRange> user_text;
};

// Jinja as transformers sets it up for chat templates: the immutable sandbox, trim_blocks,
// lstrip_blocks, loop controls and no escaping. Errors name the line. Safe to render from several
// threads at once.
class Template {
 public:
  explicit Template(std::string_view source);
  ~Template();

  // `now` is the time that strftime_now() gives.
  Rendering render(const Dict& variables, std::chrono::system_clock::time_point now,
                   const Limits& limits = {}) const;

 private:
  std::unique_ptr<const SyntaxTree> tree_;
};

}  // namespace tacit::jinja
