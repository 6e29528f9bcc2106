// What structured output adds to a token: the time to move the grammar on, to make the next mask,
// and to apply it to a row of logits.
//
// Usage: grammar_bench VOCABULARY TOKENS_PER_SECOND
// VOCABULARY is a model, or a GGUF with only a vocabulary. Costs are given as a share of the time
// that a token takes at TOKENS_PER_SECOND, which `tacit bench` measures.

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "engine/constraint.h"
#include "engine/logits.h"
#include "engine/stopwatch.h"
#include "grammar/compiler.h"
#include "tokenizer/tokenizer.h"

namespace tacit {
namespace {

using G = GrammarSpec;
using Json = nlohmann::ordered_json;

struct Case {
  std::string name;
  GrammarSpec spec;
  std::string reply;
};

std::string prose(int sentences) {
  std::string text;
  for (int index = 0; index < sentences; ++index) {
    text +=
        fmt::format("Parcel {} left the warehouse late, and reached its buyer in time. ", index);
  }
  return text;
}

Case orders() {
  const Json schema = Json::parse(R"({"type": "array", "items": {"type": "object", "properties": {
      "id": {"type": "integer", "minimum": 1}, "buyer": {"type": "string", "format": "email"},
      "placed": {"type": "string", "format": "date-time"}, "state": {"enum": ["open", "sent"]},
      "total": {"type": "number", "minimum": 0}, "note": {"type": "string"},
      "tags": {"type": "array", "items": {"type": "string"}}}, "required": ["id", "state"]}})");
  Json reply;
  for (int index = 1; index <= 8; ++index) {
    reply.push_back({{"id", 4711 * index},
                     {"buyer", fmt::format("buyer{}@example.org", index)},
                     {"placed", fmt::format("2025-03-1{0}T09:2{0}:00Z", index)},
                     {"state", "sent"},
                     {"total", 19.25 * index},
                     {"note", prose(1)},
                     {"tags", {"gift", "fragile"}}});
  }
  return {"Schema of records", G::json_schema(schema), reply.dump(2)};
}

Case tool_call() {
  const G::Tags tags{"<arg_key>", "</arg_key><arg_value>", "</arg_key><arg_value>", "</arg_value>"};
  const Json schema = Json::parse(R"({"type": "object", "required": ["path"], "properties": {
      "path": {"type": "string"}, "line": {"type": "integer"}, "all": {"type": "boolean"},
      "mode": {"enum": ["create", "append"]}, "content": {"type": "string"}}})");
  std::vector<G> calls(60);
  for (size_t index = 0; index < calls.size(); ++index) {
    calls[index] = G::sequence({G::markup(fmt::format("<tool_call>tool_{}", index)),
                                G::tagged_members(schema, tags), G::markup("</tool_call>")});
  }
  return {"One of 60 tools", G::any_of(std::move(calls)),
          fmt::format("<tool_call>tool_7<arg_key>path</arg_key><arg_value>a/b.txt</arg_value>"
                      "<arg_key>content</arg_key><arg_value>{}</arg_value></tool_call>",
                      prose(30))};
}

std::vector<Case> cases() {
  const std::string records = Json{{"orders", Json::parse(orders().reply)}}.dump();
  std::string sum = "0";
  for (int index = 1; index < 100; ++index) sum = fmt::format("({} + {} * rate)", sum, index);
  return {orders(),
          {"Any JSON object", G::json_object(), records},
          tool_call(),
          {"String with maxLength", G::json_schema({{"type", "string"}, {"maxLength", 2500}}),
           Json(prose(36)).dump()},
          {"Left-recursive grammar", G::ebnf(R"g(root ::= root " " [+*] " " term | term
                       term ::= [0-9]+ | [a-z]+ | "(" root ")")g"),
           sum},
          {"Counted class of letters", G::regex("[A-Za-z0-9 ,.]{1,2500}"), prose(36)}};
}

// Seconds for each token.
std::vector<double> replay(const GenerationRequest& request, std::span<const TokenId> reply,
                           std::span<const float> logits) {
  std::vector<float> kept(logits.size());
  std::vector<double> seconds;
  Constraint constraint(request);
  for (const TokenId token : reply) {
    const Stopwatch stopwatch;
    keep_allowed(logits, constraint.allowed(), kept);
    constraint.advance(token);
    seconds.push_back(stopwatch.seconds());
  }
  return seconds;
}

double mean(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

void run(const char* vocabulary, double tokens_per_second) {
  const Tokenizer tokenizer(read_vocabulary(vocabulary));
  std::vector<float> logits(tokenizer.size());
  std::mt19937 random(1);
  std::ranges::generate(logits, [&] { return std::normal_distribution<float>()(random); });

  const GrammarCompiler compiler(tokenizer);
  const Stopwatch indexing;
  compiler.compile(G::literal("a"));
  fmt::print("{} tokens, indexed in {:.0f} ms. Shares are of a token at {} tokens/s.\n\n",
             tokenizer.size(), 1e3 * indexing.seconds(), tokens_per_second);
  fmt::print("| Grammar | Compiling | First reply | Its slowest token | Repeated | Share |\n");
  fmt::print("|---|---|---|---|---|---|\n");
  for (const Case& one : cases()) {
    const Stopwatch compiling;
    const GenerationRequest request{.grammar = compiler.compile(one.spec)};
    const double compile_seconds = compiling.seconds();
    const std::vector<TokenId> reply = tokenizer.encode(one.reply);
    const std::vector<double> first = replay(request, reply, logits);
    const std::vector<double> repeated = replay(request, reply, logits);
    fmt::print("| {} | {:.1f} ms | {:.0f} µs | {:.0f} µs | {:.0f} µs | {:.1f}% |\n", one.name,
               1e3 * compile_seconds, 1e6 * mean(first), 1e6 * std::ranges::max(first),
               1e6 * mean(repeated), 100 * mean(first) * tokens_per_second);
  }
}

}  // namespace
}  // namespace tacit

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fputs("usage: grammar_bench VOCABULARY TOKENS_PER_SECOND\n", stderr);
    return 2;
  }
  try {
    tacit::run(argv[1], std::stod(argv[2]));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
