#include "server/output_format.h"

#include <nlohmann/json.hpp>

#include <string>
#include <utility>
#include <vector>

#include "base/error.h"

namespace tacit {
namespace {

using G = GrammarSpec;

constexpr const char* kOneFormat = "cannot be combined with another format for the answer";

G read_schema(const Field& field) {
  if (!field.is_string()) return G::json_schema(field.json());
  const std::optional<Json> schema = try_parse_json(field.string());
  if (!schema) field.reject("must be a JSON schema, or the text of one");
  return G::json_schema(*schema);
}

G read_choice(const Field& field) {
  if (field.size() == 0) field.reject("must not be empty");
  std::vector<std::string> texts;
  for (const Field& text : field.items()) texts.push_back(text.string());
  return G::choice(std::move(texts));
}

G read_regex(const Field& field) {
  return G::regex(field.string());
}

G read_grammar(const Field& field) {
  return G::ebnf(field.string());
}

std::optional<G> read_format(const Field& format) {
  if (!format) return std::nullopt;
  const Field type = format["type"];
  if (type.string() == "text") return std::nullopt;
  if (type.string() != "json_object" && type.string() != "json_schema") {
    type.reject_unsupported("must be 'text', 'json_object' or 'json_schema'");
  }
  const Field schema = format["json_schema"] ? format["json_schema"]["schema"] : format["schema"];
  return schema ? G::named(schema.path(), read_schema(schema)) : G::json_object();
}

}  // namespace

std::optional<GrammarSpec> read_output_format(const Field& body, const Field& own) {
  std::optional<G> format = read_format(own);
  if (std::optional<G> other = read_format(body["response_format"])) {
    if (format) body["response_format"].reject(kOneFormat);
    format = std::move(other);
  }
  const auto demand = [&](const Field& field, G spec) {
    if (format) field.reject(kOneFormat);
    format = G::named(field.path(), std::move(spec));
  };
  const Field outputs = body["structured_outputs"];
  constexpr std::pair<const char*, G (*)(const Field&)> kKinds[] = {{"json", read_schema},
                                                                    {"regex", read_regex},
                                                                    {"choice", read_choice},
                                                                    {"grammar", read_grammar}};
  for (const auto& [name, read] : kKinds) {
    for (const Field& field : {outputs[name], body[std::string("guided_") + name]}) {
      if (field) demand(field, read(field));
    }
  }
  if (const Field any = outputs["json_object"]; any.boolean_or(false)) {
    demand(any, G::json_object());
  }
  // llama.cpp's two, of which its clients send an empty grammar for none.
  if (const Field rules = body["grammar"]; rules && !rules.string().empty()) {
    demand(rules, read_grammar(rules));
  }
  if (const Field schema = body["json_schema"]) demand(schema, read_schema(schema));
  for (const char* name : {"structural_tag", "whitespace_pattern"}) {
    if (const Field field = outputs[name]) field.reject_unsupported("is not supported");
  }
  if (outputs && !format) outputs.reject("must have json, json_object, regex, choice or grammar");
  return format;
}

}  // namespace tacit
