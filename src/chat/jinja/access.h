#pragma once

#include "chat/jinja/value.h"

// Looking into values, as Jinja's immutable sandbox does. What is missing is undefined.
namespace tacit::jinja {

// `value.name`: a method if there is one, or else an item.
Value get_attribute(const Value& value, const Value& name);

// `value[key]`: an item if there is one, or else a method.
Value get_item(const Value& value, const Value& key);

// `value[start:stop:step]`, with none for a part that is left out.
Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step);

// The (key, value) tuples of a dict.
List dict_items(const Dict& dict, List::Kind kind = List::Kind::kList);

}  // namespace tacit::jinja
