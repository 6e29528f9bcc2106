#include "chat/jinja/arguments.h"

#include <algorithm>

#include "base/error.h"

namespace tacit::jinja {
namespace {

class Function final : public Object {
 public:
  Function(std::function<Value(const Arguments&)> body, int64_t depth)
      : body_(std::move(body)), depth_(depth) {}

  std::string_view type_name() const override { return "a function"; }
  int64_t depth() const override { return depth_; }
  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override { return body_(arguments); }

 private:
  std::function<Value(const Arguments&)> body_;
  int64_t depth_;
};

}  // namespace

void Arguments::bind(std::span<const Parameter> parameters, std::span<Value> values) const {
  if (positional.size() > std::ssize(parameters)) {
    fail("expected at most {} arguments, not {}", parameters.size(), positional.size());
  }
  const auto unfilled = parameters.subspan(positional.size());
  for (const auto& [key, value] : named.entries()) {
    const std::string_view name = key.text().view();
    if (std::ranges::find(unfilled, name, &Parameter::name) == unfilled.end()) {
      fail("unexpected argument {}", in_quotes(name));
    }
  }
  for (int64_t i = 0; i < std::ssize(parameters); ++i) {
    const Parameter& parameter = parameters[i];
    if (i < positional.size()) {
      values[i] = positional[i];
    } else if (const Value* value = named.size() > 0 ? named.find(Text(parameter.name)) : nullptr) {
      values[i] = *value;
    } else if (parameter.fallback) {
      values[i] = *parameter.fallback;
    } else {
      fail("missing argument '{}'", parameter.name);
    }
  }
}

Arguments Arguments::after(int64_t count) const {
  if (positional.size() < count) {
    fail("expected at least {} arguments, not {}", count, positional.size());
  }
  Arguments rest{positional.between(count, positional.size())};
  rest.named.update(named);
  return rest;
}

Value make_function(std::function<Value(const Arguments&)> body, int64_t depth) {
  return Value(std::make_shared<Function>(std::move(body), depth));
}

}  // namespace tacit::jinja
