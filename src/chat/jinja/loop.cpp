#include "chat/jinja/loop.h"

#include "base/error.h"
#include "chat/jinja/arguments.h"
#include "chat/jinja/print.h"

namespace tacit::jinja {

Loop::Loop(const Value& items, Options options)
    : items_(items), options_(std::move(options)), depth_(depth_around(items)) {}

bool Loop::has(int64_t index) {
  if (!options_.condition) return index < items_.size();
  while (accepted_.size() <= index && tested_ < items_.size()) {
    Value item = items_[tested_++];
    if (options_.condition(item)) accepted_.push_back(std::move(item));
  }
  return index < accepted_.size();
}

Value Loop::at(int64_t index) const {
  return options_.condition ? accepted_[index] : items_[index];
}

int64_t Loop::length() {
  has(items_.size());
  return options_.condition ? accepted_.size() : items_.size();
}

Value Loop::attribute(const Value& name) {
  const std::string_view field = name.text().view();
  if (field == "index0") return index_;
  if (field == "index") return index_ + 1;
  if (field == "first") return index_ == 0;
  if (field == "last") return !has(index_ + 1);
  if (field == "length") return length();
  if (field == "revindex") return length() - index_;
  if (field == "revindex0") return length() - index_ - 1;
  if (field == "depth") return options_.level + 1;
  if (field == "depth0") return options_.level;
  if (field == "previtem") return index_ > 0 ? at(index_ - 1) : Object::attribute(name);
  if (field == "nextitem") return has(index_ + 1) ? at(index_ + 1) : Object::attribute(name);
  if (field == "cycle") {
    return make_function(std::bind_front(&Loop::cycle, shared_from_this()), depth_ + 1);
  }
  if (field == "changed") {
    return make_function(std::bind_front(&Loop::changed, shared_from_this()), depth_ + 1);
  }
  return Object::attribute(name);
}

Value Loop::call(const Arguments& arguments) {
  if (!options_.recurse) fail("the loop is not marked 'recursive'");
  const auto [items] = arguments.bind({{"iterable"}});
  return options_.recurse(items);
}

Value Loop::cycle(const Arguments& arguments) const {
  if (arguments.positional.size() == 0) fail("there is nothing to cycle through");
  return arguments.positional[index_ % arguments.positional.size()];
}

Value Loop::changed(const Arguments& arguments) {
  const std::optional<Text> previous = std::exchange(last_seen_, to_repr(arguments.positional));
  return !previous || previous->view() != last_seen_->view();
}

}  // namespace tacit::jinja
