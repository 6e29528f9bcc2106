#include "cli/flags/foreign/translate.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <utility>

#include "cli/flags/command.h"
#include "cli/flags/suggestion.h"

namespace tacit::foreign {
namespace {

constexpr std::string_view kNegation = "--no-";

// Their members may be given one by one, after a dot.
constexpr auto kOwnObjects = std::to_array<std::string_view>(
    {"--hf-overrides", "--default-chat-template-kwargs", "--override-generation-config"});

bool is_object_flag(std::string_view flag) {
  return std::ranges::count(kOwnObjects, flag) > 0 || flag == "--speculative-config" ||
         flag == "--eplb-config";
}

// Nothing if `value` leaves the rule's target at its default.
std::optional<std::string> translated_value(const Rule& rule, const std::string& value) {
  for (const std::string& pair : split_words(rule.values)) {
    const size_t equals = pair.find('=');
    if (pair.substr(0, equals) != value) continue;
    return equals + 1 == pair.size() ? std::nullopt : std::optional(pair.substr(equals + 1));
  }
  return value;
}

void add_once(std::vector<std::string>& list, const std::string& entry) {
  if (std::ranges::count(list, entry) == 0) list.push_back(entry);
}

}  // namespace

Translator::Translator(const CommandHelp& command) : command_(command.name) {
  for (const CommandHelp::Entry& entry : command.entries) {
    if (!entry.names.starts_with('-')) ++positionals_;
    for (std::string name : split_words(entry.names)) {
      if (name.ends_with(',')) name.pop_back();
      if (name.starts_with('-')) takes_value_.emplace(std::move(name), !entry.value.empty());
    }
  }
}

// A rule for one of the command's own flags only widens it, by more values.
const Rule* Translator::rule_for(std::string_view flag) const {
  const Rule* rule = is_own("--tensor-parallel-size") ? find_rule(flag) : nullptr;
  return rule != nullptr && is_own(flag) && rule->target != flag ? nullptr : rule;
}

bool Translator::is_switch(std::string_view flag) const {
  if (const Rule* rule = rule_for(flag)) return rule->takes == Takes::kNothing;
  const auto own = takes_value_.find(flag);
  return own != takes_value_.end() && !own->second;
}

// The switch that `flag` is the opposite of, such as --warmup for --no-warmup.
std::optional<std::string> Translator::negated_switch(std::string_view flag) const {
  if (!flag.starts_with(kNegation) || is_foreign(flag)) return std::nullopt;
  const std::string positive = fmt::format("--{}", flag.substr(kNegation.size()));
  return is_switch(positive) ? std::optional(positive) : std::nullopt;
}

bool Translator::knows(std::string_view flag) const {
  return is_foreign(flag) || is_own(flag) || negated_switch(flag);
}

std::vector<std::string> Translator::flag_names() const {
  std::vector<std::string> names;
  names.reserve(takes_value_.size());
  for (const auto& [name, takes_value] : takes_value_) names.push_back(name);
  for (const Rule& rule : rules()) {
    const std::vector<std::string> foreign = names_of(rule);
    if (is_foreign(foreign.back())) names.insert(names.end(), foreign.begin(), foreign.end());
  }
  return names;
}

void Translator::reject_unknown(const std::string& flag) const {
  std::vector<std::string> names = flag_names();
  std::erase(names, flag);
  throw WrongCall(fmt::format("{} is not a flag of {}{}", flag, command_, suggestion(flag, names)));
}

Takes Translator::takes(const Use& use) const {
  if (!knows(use.flag)) reject_unknown(use.flag);
  if (use.member) return Takes::kValue;
  if (const Rule* rule = rule_for(use.flag)) return rule->takes;
  return is_switch(use.flag) || negated_switch(use.flag) ? Takes::kNothing : Takes::kValue;
}

void Translator::apply(const Use& use, bool is_from_file) {
  line_.set_from_file(is_from_file);
  const std::optional<std::string> positive = negated_switch(use.flag);
  const std::string flag = positive.value_or(use.flag);
  const Rule* rule = rule_for(flag);
  if (rule != nullptr && line_.dialect == Dialect::kAny) line_.dialect = dialect_of(flag);
  if (!is_own(flag)) has_translated_ = true;

  const std::string target(rule != nullptr ? rule->target : flag);
  for (std::string value : use.values) {
    if (positive) value = value == "on" ? "off" : "on";
    if (use.member && !target.empty()) {
      if (!is_object_flag(target) || (rule != nullptr && rule->fate == Fate::kSets)) {
        throw WrongCall(fmt::format("{} has no members, such as {}", use.flag, *use.member));
      }
      line_.patch(target, *use.member, json_or_string(value), {.origin = use.flag});
    } else if (rule != nullptr) {
      apply_rule(*rule, use.flag, value);
    } else {
      apply_own(flag, value, use.flag);
    }
  }
}

void Translator::apply_own(const std::string& flag, const std::string& value,
                           const std::string& origin) {
  if (!is_switch(flag)) return line_.add({.flag = flag, .value = value, .origin = origin});
  const std::string opposite = flag.starts_with(kNegation)
                                   ? "--" + flag.substr(kNegation.size())
                                   : std::string(kNegation) + flag.substr(2);
  line_.remove(flag);
  line_.remove(opposite);
  if (value == "on" || is_own(opposite)) {
    line_.add({.flag = value == "on" ? flag : opposite, .origin = origin});
  }
}

void Translator::apply_rule(const Rule& rule, const std::string& flag, const std::string& value) {
  const std::string target(rule.target);
  const bool is_off = rule.takes == Takes::kNothing && value == "off";
  if (rule.fate == Fate::kRefused) {
    if (is_off || std::ranges::count(split_words(rule.values), value) > 0) {
      return add_once(line_.needless, flag);
    }
    throw WrongCall(fmt::format("{} is not supported: {}", flag, rule.note));
  }
  if (rule.fate == Fate::kNeedless) return add_once(line_.needless, flag);
  if (value.empty()) throw WrongCall(flag + ": must not be empty");
  if (rule.fate == Fate::kSetsVariable) {
    line_.environment[target] = value;
    return;
  }
  if (rule.fate == Fate::kSettled) {
    return is_off ? line_.remove(target)
                  : line_.add({.flag = target, .value = value, .origin = flag});
  }

  const std::optional<std::string> result = translated_value(rule, value);
  if (!result) {
    // Keys and values have a flag each, and the one that is quantised decides.
    if (rule.fate == Fate::kBecomes && target != "--kv-cache-dtype") line_.remove(target);
    if (rule.fate == Fate::kSets && target == "--override-generation-config") {
      line_.patch(target, rule.key, nullptr, {.origin = flag});
    }
    return;
  }
  if (!rule.note.empty()) add_once(line_.differences, fmt::format("{}: {}", flag, rule.note));
  if (rule.fate == Fate::kSets)
    return line_.patch(target, rule.key, json_or_string(*result), {.origin = flag});
  if (rule.takes == Takes::kNothing && !is_own(target)) reject_unknown(flag);
  apply_own(target, *result, flag);
}

Line Translator::finish(std::vector<std::string> positionals) {
  line_.set_from_file(false);
  line_.positionals = std::move(positionals);
  if (is_own("--tensor-parallel-size")) {
    settle(line_);
    if (is_own("--override-generation-config")) settle_server(line_);
  }
  for (const std::string_view flag : kOwnObjects) {
    const std::optional<Line::Item> last = line_.last(flag);
    if (!last) continue;
    line_.add(
        {.flag = last->flag, .value = json_text(line_.take_object(flag)), .origin = last->origin});
  }
  for (const Line::Item& item : line_.items()) {
    if (!is_own(item.flag)) reject_unknown(item.origin);
  }
  if (line_.positionals.size() > positionals_) {
    throw WrongCall(fmt::format("{} has one argument too many: '{}'", command_,
                                line_.positionals[positionals_]));
  }
  return std::move(line_);
}

}  // namespace tacit::foreign
