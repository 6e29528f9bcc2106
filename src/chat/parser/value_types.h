#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>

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

  // Whether a value that is written without quotes, and starts so, can only be a string.
  bool must_be_string(std::string_view start) const;

  // The JSON text for a value that is written without quotes. It is a string of exactly `text`
  // unless that spells a value of another type that is allowed, or strings are not.
  std::string to_json(std::string_view text) const;

  uint8_t bits = 0;
};

// The types of each tool's parameters.
class ToolTypes {
 public:
  explicit ToolTypes(std::span<const Tool> tools);

  bool has(std::string_view tool) const { return tools_.contains(tool); }
  ValueTypes of(std::string_view tool, std::string_view parameter) const;

 private:
  struct Parameters {
    std::map<std::string, ValueTypes, std::less<>> named;
    ValueTypes others;
  };

  std::map<std::string, Parameters, std::less<>> tools_;
};

}  // namespace tacit
