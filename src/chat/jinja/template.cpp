#include "chat/jinja/template.h"

#include "base/error.h"
#include "chat/jinja/interpreter.h"
#include "chat/jinja/parser.h"

namespace tacit::jinja {
namespace {

// `work` keeps its argument at the line that it has reached.
template <class Work>
auto naming_the_line(Work work) {
  int64_t line = 1;
  try {
    return work(line);
  } catch (const Error& error) {
    fail("chat template, line {}: {}", line, error.what());
  }
}

}  // namespace

Template::Template(std::string_view source) {
  if (std::ssize(source) > kMaxTemplateBytes) {
    fail("the chat template is longer than {} bytes", kMaxTemplateBytes);
  }
  tree_ = naming_the_line([&](int64_t& line) { return parse(source, line); });
}

Template::~Template() = default;

Rendering Template::render(const Dict& variables, std::chrono::system_clock::time_point now,
                           const Limits& limits) const {
  return naming_the_line([&](int64_t& line) {
    Budget budget(limits);
    const Text out = interpret(tree_->body, variables, now, line);
    return Rendering{std::string(out.view()), out.user_ranges()};
  });
}

}  // namespace tacit::jinja
