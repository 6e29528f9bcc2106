#include "chat/parser/tool_types.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/escapes.h"
#include "chat/json.h"

namespace tacit {
namespace {

using enum ValueTypes::Bit;

// Unlike Json, it finds a member in logarithmic time.
using SchemaNode = nlohmann::json;

const SchemaNode& no_node() {
  static const SchemaNode kNone;
  return kNone;
}

// Null if `object` is not one, or lacks the member.
const SchemaNode& field(const SchemaNode& object, std::string_view key) {
  const auto found = object.find(key);
  return found == object.end() ? no_node() : *found;
}

uint8_t type_of(const SchemaNode& value) {
  if (value.is_string()) return kString;
  if (value.is_number()) return kNumber;
  if (value.is_boolean()) return kBoolean;
  if (value.is_null()) return kNull;
  return value.is_array() ? kArray : kObject;
}

uint8_t type_named(const SchemaNode& name) {
  constexpr std::pair<const char*, ValueTypes::Bit> kNames[] = {
      {"string", kString}, {"integer", kNumber}, {"number", kNumber}, {"boolean", kBoolean},
      {"null", kNull},     {"array", kArray},    {"object", kObject}};
  for (const auto& [spelling, type] : kNames) {
    if (name == spelling) return type;
  }
  return 0;
}

}  // namespace

struct ToolSchema {
  explicit ToolSchema(SchemaNode parameters) : root(std::move(parameters)) {
    std::vector<const SchemaNode*> referring;
    index(root, referring);
    for (const SchemaNode* node : referring) {
      targets[node] = &resolve(field(*node, "$ref").get_ref<const std::string&>());
    }
  }

  // Null if it has no `$ref`, or one that leads nowhere.
  const SchemaNode& referred_by(const SchemaNode& node) const {
    const auto found = targets.find(&node);
    return found == targets.end() ? no_node() : *found->second;
  }

  void index(const SchemaNode& node, std::vector<const SchemaNode*>& referring) {
    if (!node.is_structured()) return;
    if (field(node, "$ref").is_string()) referring.push_back(&node);
    if (const SchemaNode& id = field(node, "$id"); id.is_string()) {
      named[id.get<std::string>()] = &node;
    }
    if (const SchemaNode& anchor = field(node, "$anchor"); anchor.is_string()) {
      named['#' + anchor.get<std::string>()] = &node;
    }
    for (const SchemaNode& child : node) index(child, referring);
  }

  const SchemaNode& resolve(const std::string& reference) const {
    if (const auto found = named.find(reference); found != named.end()) return *found->second;
    const size_t hash = reference.find('#');
    if (hash == std::string::npos) return no_node();
    try {
      const SchemaNode& base = hash == 0 ? root : *named.at(reference.substr(0, hash));
      return base.at(SchemaNode::json_pointer(percent_decode(reference.substr(hash + 1))));
    } catch (const std::exception&) {
      return no_node();
    }
  }

  SchemaNode root;
  std::map<std::string, const SchemaNode*> named;  // by `$id` or `$anchor`
  std::map<const SchemaNode*, const SchemaNode*> targets;
};

namespace {

// Finds the types at the end of one path.
class TypeSearch {
 public:
  TypeSearch(const ToolSchema& schema, std::span<const SchemaPlace::Step> path)
      : schema_(schema), path_(path) {}

  // `node` describes the value that the first `depth` steps lead to.
  uint8_t types(const SchemaNode& node, size_t depth) {
    if (!spend() || !node.is_object()) return 0;
    const auto [known, is_new] = found_.try_emplace({&node, depth}, 0);
    if (!is_new) return known->second;
    uint8_t bits = depth == path_.size() ? own_types(node) : inner_types(node, depth);
    narrow(bits, types(schema_.referred_by(node), depth));
    for (const SchemaNode& part : field(node, "allOf")) {
      if (!spend()) break;
      narrow(bits, types(part, depth));
    }
    narrow(bits, types_of_any(field(node, "anyOf"), depth));
    narrow(bits, types_of_any(field(node, "oneOf"), depth));
    narrow(bits, types(field(node, "then"), depth) | types(field(node, "else"), depth));
    if (bits != 0 && depth == path_.size() && field(node, "nullable") == true) bits |= kNull;
    return known->second = bits;
  }

 private:
  // This also bounds the depth of the recursion.
  bool spend() { return --steps_left_ > 0; }

  static void narrow(uint8_t& bits, uint8_t other) {
    bits = (bits & other) != 0 ? bits & other : bits | other;
  }

  uint8_t own_types(const SchemaNode& node) {
    if (node.contains("const")) return type_of(field(node, "const"));
    uint8_t bits = 0;
    // A single name iterates as a list of one.
    for (const SchemaNode& name : field(node, "type")) bits |= spend() ? type_named(name) : 0;
    uint8_t listed = 0;
    const SchemaNode& values = field(node, "enum");
    if (values.size() > kLongestEnum) return bits != 0 ? bits : type_of(values.front());
    for (const SchemaNode& value : values) listed |= type_of(value);
    narrow(bits, listed);
    return bits;
  }

  uint8_t inner_types(const SchemaNode& node, size_t depth) {
    const SchemaPlace::Step& step = path_[depth];
    if (step.index) {
      const SchemaNode& items = field(node, "items");
      const SchemaNode& first = items.is_array() ? items : field(node, "prefixItems");
      if (first.is_array() && *step.index < first.size()) {
        return types(first[*step.index], depth + 1);
      }
      return types(items.is_array() ? field(node, "additionalItems") : items, depth + 1);
    }
    const SchemaNode& named = field(field(node, "properties"), step.key);
    if (!named.is_null()) return types(named, depth + 1);
    // Patterns are not matched: a key may have the types of any.
    return types(field(node, "additionalProperties"), depth + 1) |
           types_of_any(field(node, "patternProperties"), depth + 1);
  }

  uint8_t types_of_any(const SchemaNode& branches, size_t depth) {
    uint8_t bits = 0;
    for (const SchemaNode& branch : branches) {
      if (!spend()) break;
      if (depth == path_.size() || !contradicts(branch, path_[depth].tags)) {
        bits |= types(branch, depth);
      }
    }
    return bits;
  }

  bool contradicts(const SchemaNode& branch, const SchemaPlace::Tags& tags) const {
    const SchemaNode& object = branch.contains("properties") ? branch : schema_.referred_by(branch);
    return std::ranges::any_of(tags, [&](const auto& tag) {
      const SchemaNode& property = field(field(object, "properties"), tag.first);
      const SchemaNode& values = field(property, property.contains("const") ? "const" : "enum");
      return !values.empty() && values.size() <= kLongestEnum &&
             std::find(values.begin(), values.end(), SchemaNode(tag.second)) == values.end();
    });
  }

  static constexpr size_t kLongestEnum = 256;  // that is read through

  const ToolSchema& schema_;
  std::span<const SchemaPlace::Step> path_;
  std::map<std::pair<const SchemaNode*, size_t>, uint8_t> found_;
  int64_t steps_left_ = 4096;
};

ToolTypes::Parameters parameters_in(const ToolSchema& schema) {
  ToolTypes::Parameters parameters{.place = SchemaPlace(&schema)};
  std::set<const SchemaNode*> seen;
  // Each with whether it always applies.
  std::vector<std::pair<const SchemaNode*, bool>> waiting = {{&schema.root, true}};
  while (!waiting.empty()) {
    const auto [node, always] = waiting.back();
    waiting.pop_back();
    if (!node->is_object() || !seen.insert(node).second) continue;
    for (const auto& item : field(*node, "properties").items()) parameters.named.insert(item.key());
    for (const SchemaNode& key : field(*node, "required")) {
      if (always && key.is_string()) parameters.required.insert(key.get<std::string>());
    }
    waiting.emplace_back(&schema.referred_by(*node), always);
    for (const SchemaNode& part : field(*node, "allOf")) waiting.emplace_back(&part, always);
    for (const char* key : {"anyOf", "oneOf"}) {
      for (const SchemaNode& branch : field(*node, key)) waiting.emplace_back(&branch, false);
    }
    for (const char* key : {"then", "else"}) waiting.emplace_back(&field(*node, key), false);
  }
  return parameters;
}

}  // namespace

SchemaPlace SchemaPlace::member(std::string_view key) const {
  // A long key would be copied for every value below it.
  constexpr size_t kLongestKey = 1024;
  return after({.key = std::string(key.substr(0, kLongestKey)), .tags = tags_});
}

SchemaPlace SchemaPlace::item(size_t index) const {
  return after({.index = index});
}

SchemaPlace SchemaPlace::after(Step step) const {
  constexpr size_t kDeepest = 128;  // as for any JSON that is parsed
  if (schema_ == nullptr || path_.size() == kDeepest) return {};
  SchemaPlace next(schema_);
  next.path_ = path_;
  next.path_.push_back(std::move(step));
  return next;
}

void SchemaPlace::add_tag(std::string_view key, std::string_view value) {
  constexpr size_t kMostTags = 8;
  if (tags_.size() < kMostTags && key.size() <= kLongestTag && value.size() <= kLongestTag) {
    tags_.emplace_back(key, value);
  }
}

ValueTypes SchemaPlace::types() const {
  if (schema_ == nullptr) return {};
  return {TypeSearch(*schema_, path_).types(schema_->root, 0)};
}

bool ToolTypes::Parameters::has_required(const Keys& given) const {
  return std::ranges::includes(given, required);
}

ToolTypes::ToolTypes(std::span<const Tool> tools) {
  for (const Tool& tool : tools) {
    const SchemaNode definition(parse_json(tool.definition));
    schemas_.push_back(
        std::make_shared<ToolSchema>(field(field(definition, "function"), "parameters")));
    tools_[tool.name] = parameters_in(*schemas_.back());
    tools_[tool.name].is_strict = tool.strict || tool.text_grammar.has_value();
  }
}

bool ToolTypes::has_name_starting(std::string_view start) const {
  const auto next = tools_.lower_bound(start);
  return next != tools_.end() && next->first.starts_with(start);
}

const ToolTypes::Parameters& ToolTypes::of(std::string_view tool) const {
  static const Parameters kNone;
  const auto found = tools_.find(tool);
  return found == tools_.end() ? kNone : found->second;
}

std::optional<std::string_view> ToolTypes::only_tool_taking(const Keys& keys) const {
  std::optional<std::string_view> only;
  for (const auto& [name, parameters] : tools_) {
    if (!std::ranges::includes(parameters.named, keys) || !parameters.has_required(keys)) continue;
    if (only) return std::nullopt;
    only = name;
  }
  return only;
}

}  // namespace tacit
