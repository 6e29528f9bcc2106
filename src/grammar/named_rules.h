#pragma once

#include <map>
#include <string_view>

#include "base/error.h"
#include "grammar/network.h"
#include "grammar/scanner.h"

namespace tacit::grammar {

// The rules of a grammar's text, which may be used before they are defined.
class NamedRules {
 public:
  explicit NamedRules(NetworkBuilder& network) : network_(network) {}

  bool contains(std::string_view name) const { return rules_.contains(name); }
  NodeId start_of(std::string_view name) { return rule_named(name).start; }

  // Returns its start. `scanner` refuses a second definition.
  NodeId define(std::string_view name, const Scanner& scanner) {
    Rule& rule = rule_named(name);
    if (rule.defined) scanner.refuse(fmt::format("the rule '{}' is defined twice", name));
    rule.defined = true;
    return rule.start;
  }

  void require_all_defined() const {
    for (const auto& [name, rule] : rules_) {
      if (!rule.defined) fail("the rule '{}' is not defined", name);
    }
  }

 private:
  struct Rule {
    NodeId start = 0;
    bool defined = false;
  };

  Rule& rule_named(std::string_view name) {
    const auto [entry, is_new] = rules_.try_emplace(name);
    if (is_new) entry->second.start = network_.add_node();
    return entry->second;
  }

  NetworkBuilder& network_;
  std::map<std::string_view, Rule> rules_;
};

}  // namespace tacit::grammar
