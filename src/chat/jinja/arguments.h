#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "chat/jinja/value.h"

namespace tacit::jinja {

struct Parameter {
  std::string_view name;
  std::optional<Value> fallback;  // absent if the parameter is required
};

struct Arguments {
  List positional{List::Kind::kTuple};
  Dict named;

  // Matches the arguments to parameters as Python does, and throws an Error if they do not fit:
  //   const auto [separator, limit] = arguments.bind({{"sep"}, {"maxsplit", -1}});
  template <size_t kCount>
  std::array<Value, kCount> bind(const Parameter (&parameters)[kCount]) const {
    std::array<Value, kCount> values;
    bind(parameters, values);
    return values;
  }

  void expect_none() const { bind({}, {}); }

  // The same, less the first `count` positional arguments.
  Arguments after(int64_t count) const;

 private:
  void bind(std::span<const Parameter> parameters, std::span<Value> values) const;
};

// `depth` must exceed that of every value that `body` holds.
Value make_function(std::function<Value(const Arguments&)> body, int64_t depth = 0);

}  // namespace tacit::jinja
