#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tacit::jinja {

struct Token {
  enum class Kind {
    kData,         // text outside the tags
    kOutputBegin,  // {{
    kBlockBegin,   // {%
    kTagEnd,       // }} or %}
    kName,
    kString,  // with its escapes decoded
    kInteger,
    kFloat,
    kOperator,
    kEnd,
  };

  Kind kind;
  std::string text;
  int64_t line;
};

// Splits a template as Jinja does with trim_blocks and lstrip_blocks on. The last token is kEnd.
// On an Error, `line` is where it lies.
std::vector<Token> tokenize(std::string_view source, int64_t& line);

}  // namespace tacit::jinja
