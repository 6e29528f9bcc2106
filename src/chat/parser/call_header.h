#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/parser/tool_types.h"

namespace tacit {

// More bytes than this are no name of a tool or of a parameter, with all that stands around it.
constexpr size_t kLongestHeader = 1024;

// The value of `name` in a text such as ` name="path" string="true"`, if it has nothing else.
std::optional<std::string_view> header_attribute(std::string_view header, std::string_view name);

// The name in the inside of a tag: an attribute, or all of it.
std::string_view name_in_tag(std::string_view header);

// The number in an id such as "functions.read:2".
std::optional<int64_t> number_in_id(std::string_view id);

// The names that such an id can stand for. If it is whole, that is the one that it spells.
// If it is damaged, as "functionsread2" is, they are those of the tools that fit.
std::vector<std::string_view> names_in_id(std::string_view id, const ToolTypes& tools);

// Whether an id holds no name at all, as "2" and other servers' "call_x7Gh" do not.
bool is_nameless_id(std::string_view id);

// Where `text` parts into the name of a tool and one of its keys, if it does in just one place.
std::optional<size_t> end_of_tool_name(std::string_view text, const ToolTypes& tools);

}  // namespace tacit
