#include "grammar/compiler.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <list>
#include <mutex>
#include <string>
#include <utility>

#include "grammar/ebnf.h"
#include "grammar/grammar.h"
#include "grammar/regex.h"
#include "grammar/schema/writer.h"
#include "grammar/speller.h"
#include "tokenizer/tokenizer.h"

namespace tacit {
namespace {

using grammar::Budget;
using grammar::NodeId;
using grammar::Spelling;
using SpecKind = GrammarSpec::Kind;

constexpr int64_t kCompilingSteps = 16'000'000;
constexpr int64_t kQuickSteps = 500'000;
constexpr std::string_view kTooLarge = "it is too large or too intricate to compile";
constexpr size_t kRememberedGrammars = 32;
constexpr size_t kRememberedBytes = 128 << 20;

// Equal only for equal specifications.
void append_key(const GrammarSpec& spec, std::string& key) {
  key += fmt::format("({} ", static_cast<int>(spec.kind));
  for (const std::string& text : spec.texts) key += fmt::format("{}:{}", text.size(), text);
  for (const int32_t number : spec.numbers) key += fmt::format("{},", number);
  if (spec.schema) {
    key += spec.schema->dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
  }
  for (const GrammarSpec& part : spec.parts) append_key(part, key);
  key += ')';
}

// Turns one specification into a network.
class Translation {
 public:
  Translation(const grammar::TokenIndex& tokens, Budget& budget)
      : tokens_(tokens), budget_(budget), speller_(network_, tokens) {}

  grammar::Network run(const GrammarSpec& spec) && {
    const NodeId root = rule_for(spec, {});
    return std::move(network_).finish(root);
  }

 private:
  struct Context {
    std::string prefix;         // of messages
    bool has_fallback = false;  // it may turn out to allow nothing
  };

  NodeId rule_for(const GrammarSpec& spec, const Context& context) {
    const NodeId rule = network_.add_node();
    network_.set_final(append(rule, spec, context));
    return rule;
  }

  NodeId append(NodeId from, const GrammarSpec& spec, const Context& context) {
    const Budget::Level level(budget_);
    switch (spec.kind) {
      case SpecKind::kSequence:
        from = network_.text(from, "");
        for (const GrammarSpec& part : spec.parts) from = append(from, part, context);
        return from;
      case SpecKind::kAnyOf: {
        const NodeId end = network_.add_node();
        for (const GrammarSpec& part : spec.parts) network_.link(append(from, part, context), end);
        return end;
      }
      case SpecKind::kRepeat:
        return network_.repeat(from, rule_for(spec.parts[0], context), spec.numbers[0],
                               spec.numbers[1]);
      case SpecKind::kOrElse:
        try {
          return network_.call(from, rule_for(spec.parts[0], {context.prefix, true}));
        } catch (const Error&) {
          return append(from, spec.parts[1], context);
        }
      case SpecKind::kNamed:
        return append(from, spec.parts[0],
                      {context.prefix + spec.texts[0] + ": ", context.has_fallback});
      default:
        try {
          return append_leaf(from, spec, context);
        } catch (const Error& error) {
          fail("{}{}", context.prefix, error.what());
        }
    }
  }

  NodeId append_leaf(NodeId from, const GrammarSpec& spec, const Context& context) {
    if (spec.kind == SpecKind::kMarkup) return speller_.markup(from, spec.texts[0]);
    if (spec.kind == SpecKind::kToken) {
      const TokenId token = spec.numbers[0];
      const std::string_view piece = tokens_.tokenizer().piece(token);
      if (piece.empty()) fail("the vocabulary has no token {}", token);
      return tokens_.is_special(token) ? network_.token(from, token) : network_.text(from, piece);
    }
    const NodeId rule = leaf_rule(spec);
    if (!context.has_fallback) network_.require(rule, context.prefix + "nothing can satisfy it");
    return network_.call(from, rule);
  }

  NodeId leaf_rule(const GrammarSpec& spec) {
    const std::vector<std::string>& texts = spec.texts;
    switch (spec.kind) {
      case SpecKind::kJsonSchema:
        return grammar::SchemaWriter(*spec.schema, speller_).json();
      case SpecKind::kTaggedMembers:
        return grammar::SchemaWriter(*spec.schema, speller_)
            .tagged_members({texts[0], texts[1], texts[2], texts[3]});
      case SpecKind::kRegex:
        return speller_.rule(grammar::whole_matches(texts[0], budget_), Spelling::kRaw);
      case SpecKind::kEbnf:
        return grammar::add_ebnf(texts[0], speller_);
      case SpecKind::kText:
        return speller_.rule_within_tokens(grammar::texts_without(texts, budget_), spec.numbers[0]);
      default:
        return speller_.rule(grammar::Dfa::of_texts(texts, budget_), Spelling::kRaw);
    }
  }

  const grammar::TokenIndex& tokens_;
  Budget& budget_;
  grammar::NetworkBuilder network_{budget_};
  grammar::Speller speller_;
};

}  // namespace

struct GrammarCompiler::Implementation {
  using Entry = std::pair<std::string, std::shared_ptr<const Grammar>>;

  explicit Implementation(const Tokenizer& model_tokenizer) : tokenizer(model_tokenizer) {}

  std::shared_ptr<const Grammar> recall(const std::string& key) {
    const std::scoped_lock lock(mutex);
    const auto entry = std::ranges::find(remembered, key, &Entry::first);
    if (entry == remembered.end()) return nullptr;
    remembered.splice(remembered.begin(), remembered, entry);
    return entry->second;
  }

  void remember(Entry entry) {
    const std::scoped_lock lock(mutex);
    remembered.push_front(std::move(entry));
    size_t count = 0;
    size_t bytes = 0;
    remembered.remove_if([&](const Entry& older) {
      bytes += older.first.size() + older.second->bytes();
      return ++count > kRememberedGrammars || bytes > kRememberedBytes;
    });
  }

  std::shared_ptr<const Grammar> compile(const GrammarSpec& spec, Budget& budget) {
    std::string key;
    append_key(spec, key);
    if (std::shared_ptr<const Grammar> known = recall(key)) return known;
    std::call_once(indexed, [&] { tokens = std::make_shared<grammar::TokenIndex>(tokenizer); });
    auto compiled = std::make_shared<const Grammar>(Translation(*tokens, budget).run(spec), tokens);
    remember({std::move(key), compiled});
    return compiled;
  }

  const Tokenizer& tokenizer;
  std::once_flag indexed;
  std::shared_ptr<const grammar::TokenIndex> tokens;
  std::mutex mutex;
  std::list<Entry> remembered;  // the latest first
};

GrammarCompiler::GrammarCompiler(const Tokenizer& tokenizer)
    : implementation_(std::make_unique<Implementation>(tokenizer)) {}

GrammarCompiler::~GrammarCompiler() = default;

std::shared_ptr<const Grammar> GrammarCompiler::compile(const GrammarSpec& spec) const {
  Budget budget(kCompilingSteps, kTooLarge);
  return implementation_->compile(spec, budget);
}

std::shared_ptr<const Grammar> GrammarCompiler::compile_if_quick(const GrammarSpec& spec) const {
  Budget budget(kQuickSteps, kTooLarge);
  try {
    return implementation_->compile(spec, budget);
  } catch (const Error&) {
    if (budget.left() >= 0) throw;
    return nullptr;
  }
}

}  // namespace tacit
