#include "chat/jinja/access.h"

#include <algorithm>

#include "base/error.h"
#include "chat/jinja/builtins.h"

namespace tacit::jinja {
namespace {

bool is_indexable(const Value& value) {
  return value.is<List>() || value.is<Text>() || value.is<Range>();
}

Value bind_method(Builtin method, const Value& receiver) {
  return make_function([=](const Arguments& arguments) { return method(receiver, arguments); },
                       depth_around(receiver));
}

// The indices that a slice selects among `size` items.
Range slice_indices(int64_t size, const Value& start, const Value& stop, const Value& step) {
  const int64_t stride = step.is<None>() ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) fail("a slice's step is zero");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = size + lowest;
  const auto resolve = [&](const Value& bound, int64_t fallback) {
    if (bound.is<None>()) return fallback;
    const int64_t index = bound.integer();
    return std::clamp(index < 0 ? index + size : index, lowest, highest);
  };
  const int64_t first = resolve(start, stride > 0 ? lowest : highest);
  const int64_t end = resolve(stop, stride > 0 ? highest : lowest);
  const int64_t count = (end - first + stride + (stride > 0 ? -1 : 1)) / stride;
  return {first, stride, std::max<int64_t>(count, 0)};
}

Text slice_text(const Text& text, const Range& indices) {
  if (indices.step == 1) {
    return text.between(text.offset_of(indices.start),
                        text.offset_of(indices.start + indices.size));
  }
  Text result;
  for (const Value& index : Sequence(indices)) result.append(text.character(index.integer()));
  return result;
}

}  // namespace

Value get_attribute(const Value& value, const Value& name) {
  value.require_defined();
  if (Object* object = value.as_object()) return object->attribute(name);
  if (const Builtin method = find_method(value, name.text().view())) {
    return bind_method(method, value);
  }
  const Dict* dict = value.as_dict();
  const Value* item = dict != nullptr ? dict->find(name) : nullptr;
  return item != nullptr ? *item : Undefined{name.text()};
}

Value get_item(const Value& value, const Value& key) {
  value.require_defined();
  if (const Dict* dict = value.as_dict(); dict != nullptr && Dict::is_key(key)) {
    if (const Value* item = dict->find(key)) return *item;
  }
  if (key.is<Text>()) return get_attribute(value, key);
  if (!key.is_integer()) return {};
  if (is_indexable(value)) {
    const Sequence items(value);
    const int64_t index = key.integer() + (key.integer() < 0 ? items.size() : 0);
    if (index >= 0 && index < items.size()) return items[index];
  }
  return Undefined{Text(fmt::format("item {}", key.integer()))};
}

Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!is_indexable(value)) value.fail_expecting("a list or a string");
  const Sequence items(value);
  const Range indices = slice_indices(items.size(), start, stop, step);
  if (const auto* text = value.as<Text>()) return slice_text(*text, indices);
  const auto* list = value.as<List>();
  if (list && indices.step == 1) return list->between(indices.start, indices.start + indices.size);
  List result(list ? list->kind() : List::Kind::kList);
  for (const Value& index : Sequence(indices)) result.push_back(items[index.integer()]);
  return result;
}

List dict_items(const Dict& dict, List::Kind kind) {
  List items(kind);
  for (const auto& [key, value] : dict.entries()) {
    items.push_back(List(List::Kind::kTuple, {key, value}));
  }
  return items;
}

}  // namespace tacit::jinja
