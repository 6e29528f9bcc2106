#include "chat/jinja/globals.h"

#include <array>
#include <ctime>
#include <string>

#include "base/error.h"
#include "chat/jinja/arguments.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/print.h"

namespace tacit::jinja {
namespace {

Value make_range(const Arguments& arguments) {
  auto [start, stop, step] = arguments.bind({{"start"}, {"stop", None{}}, {"step", 1}});
  if (arguments.positional.size() == 1) stop = std::exchange(start, 0);
  if (step.integer() == 0) fail("a range's step is zero");
  const int64_t size = negate(floor_divide(subtract(start, stop), step)).integer();
  if (size > kMaxRangeSize) fail("a range has more than {} items", kMaxRangeSize);
  return Range{start.integer(), step.integer(), std::max<int64_t>(size, 0)};
}

// Fills `dict` as Python's dict() would.
void fill(Dict& dict, const Arguments& arguments) {
  if (arguments.positional.size() > 1) fail("expected at most 1 positional argument");
  const Value source = arguments.positional.size() == 1 ? arguments.positional[0] : Value();
  if (const Dict* other = source.as_dict()) {
    dict.update(*other);
  } else {
    for (const Value& item : Sequence(source)) {
      const Sequence pair(item);
      if (pair.size() != 2) fail("expected a key and a value, not {} items", pair.size());
      dict.set(pair[0], pair[1]);
    }
  }
  dict.update(arguments.named);
}

Value make_dict(const Arguments& arguments) {
  Dict dict;
  fill(dict, arguments);
  return dict;
}

Value make_joiner(const Arguments& arguments) {
  const auto [separator] = arguments.bind({{"sep", ", "}});
  return make_function([text = separator.text(), first = true](const Arguments&) mutable {
    return std::exchange(first, false) ? Text() : text;
  });
}

Value raise_exception(const Arguments& arguments) {
  const auto [message] = arguments.bind({{"message"}});
  constexpr int64_t kMaxLength = 2000;
  const Text text = to_text(message);
  fail("{}", text.view().substr(0, text.offset_of(std::min(text.length(), kMaxLength))));
}

Value format_time(std::chrono::system_clock::time_point time, const Arguments& arguments) {
  const auto [format] = arguments.bind({{"format"}});
  const std::time_t seconds = std::chrono::system_clock::to_time_t(time);
  std::tm local{};
  localtime_r(&seconds, &local);
  // The space tells an empty result from one that does not fit.
  const std::string pattern = " " + std::string(format.text().view());
  Budget::spend(16 + std::ssize(pattern));
  std::array<char, 4096> buffer;
  const size_t size = std::strftime(buffer.data(), buffer.size(), pattern.c_str(), &local);
  if (size == 0) fail("the formatted time is too long");
  return Text({&buffer[1], size - 1}, format.text().origin());
}

}  // namespace

Value Namespace::attribute(const Value& name) {
  const Value* value = fields.find(name);
  return value != nullptr ? *value : Object::attribute(name);
}

Globals::~Globals() {
  for (const auto& object : namespaces_) object->fields.clear();
}

void Globals::define_in(Dict& variables) {
  variables.set("dict", make_function(make_dict));
  variables.set("joiner", make_function(make_joiner));
  variables.set("namespace", make_function(std::bind_front(&Globals::make_namespace, this)));
  variables.set("raise_exception", make_function(raise_exception));
  variables.set("range", make_function(make_range));
  variables.set("strftime_now", make_function(std::bind_front(format_time, now_)));
}

Value Globals::make_namespace(const Arguments& arguments) {
  while (!namespaces_.empty() && namespaces_.back().use_count() == 1) namespaces_.pop_back();
  const auto object = namespaces_.emplace_back(std::make_shared<Namespace>());
  fill(object->fields, arguments);
  return Value(object);
}

}  // namespace tacit::jinja
