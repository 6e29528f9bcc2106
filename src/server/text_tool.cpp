#include "server/text_tool.h"

#include <nlohmann/json.hpp>

#include <optional>
#include <utility>

#include "server/chat_request.h"

namespace tacit::text_tool {
namespace {

std::optional<TextGrammar> read_text_grammar(const Field& grammar) {
  using Syntax = TextGrammar::Syntax;
  if (!grammar["definition"]) return std::nullopt;
  const std::string& syntax = grammar["syntax"].string();
  if (syntax != "regex" && syntax != "lark") {
    grammar["syntax"].reject_unsupported("must be 'regex' or 'lark'");
  }
  return TextGrammar{syntax == "regex" ? Syntax::kRegex : Syntax::kLark,
                     grammar["definition"].string()};
}

Json schema_for(const std::optional<TextGrammar>& grammar) {
  std::string description = "The whole input, as plain text.";
  Json text = {{"type", "string"}};
  if (grammar && grammar->syntax == TextGrammar::Syntax::kRegex) {
    text["pattern"] = "^(?:" + grammar->definition + ")$";
  } else if (grammar) {
    description += " It must follow this lark grammar:\n" + grammar->definition;
  }
  text["description"] = description;
  return {{"type", "object"},
          {"properties", {{Tool::kTextParameter, text}}},
          {"required", {Tool::kTextParameter}},
          {"additionalProperties", false}};
}

}  // namespace

Tool make(std::string name, std::string_view description, const Field& grammar) {
  std::optional<TextGrammar> language = read_text_grammar(grammar);
  Tool tool = make_tool(std::move(name), description, schema_for(language), language.has_value());
  tool.text_grammar = std::move(language);
  return tool;
}

std::string arguments_for(std::string_view text) {
  return json_text({{Tool::kTextParameter, text}});
}

std::string text_in(std::string_view arguments) {
  const Json object = arguments_object(arguments);
  if (object.empty()) return {};
  const bool is_text = object.size() == 1 && object.front().is_string();
  return is_text ? object.front().get<std::string>() : std::string(arguments);
}

}  // namespace tacit::text_tool
