#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chat/conversation.h"

namespace tacit {

// The JSON types that a schema allows for a value. With none, the schema does not say.
struct ValueTypes {
  enum Bit : uint8_t {
    kString = 1,
    kNumber = 2,
    kBoolean = 4,
    kNull = 8,
    kArray = 16,
    kObject = 32
  };

  bool allows(Bit type) const { return bits == 0 || (bits & type) != 0; }

  uint8_t bits = 0;
};

struct ToolSchema;

// Where a value lies within a tool's arguments. By default, somewhere that no schema describes.
class SchemaPlace {
 public:
  // The keys and values of an object's short strings, which may tell its `oneOf` branches apart.
  using Tags = std::vector<std::pair<std::string, std::string>>;

  struct Step {
    std::string key;
    std::optional<size_t> index;  // into an array, in place of a key
    Tags tags;                    // of the object that has the key
  };

  static constexpr size_t kLongestTag = 64;

  SchemaPlace() = default;
  explicit SchemaPlace(const ToolSchema* schema) : schema_(schema) {}

  SchemaPlace member(std::string_view key) const;
  SchemaPlace item(size_t index) const;

  // Notes that the object here has this string as a member.
  void add_tag(std::string_view key, std::string_view value);

  // Its work is bounded, whatever the schema.
  ValueTypes types() const;

 private:
  SchemaPlace after(Step step) const;

  const ToolSchema* schema_ = nullptr;
  std::vector<Step> path_;
  Tags tags_;
};

// What the schemas of a request's tools say about their arguments.
class ToolTypes {
 public:
  using Keys = std::set<std::string, std::less<>>;

  struct Parameters {
    bool has_required(const Keys& given) const;

    SchemaPlace place;
    Keys named;     // in any branch
    Keys required;  // in every branch
    bool is_strict = false;
  };

  explicit ToolTypes(std::span<const Tool> tools);

  bool has(std::string_view tool) const { return tools_.contains(tool); }
  bool has_name_starting(std::string_view start) const;

  // Empty for a tool that does not exist.
  const Parameters& of(std::string_view tool) const;

  // The tool that takes these arguments, if exactly one does.
  std::optional<std::string_view> only_tool_taking(const Keys& keys) const;

 private:
  std::vector<std::shared_ptr<const ToolSchema>> schemas_;
  std::map<std::string, Parameters, std::less<>> tools_;
};

}  // namespace tacit
