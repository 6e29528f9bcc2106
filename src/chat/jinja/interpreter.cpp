#include "chat/jinja/interpreter.h"

#include <algorithm>

#include "base/error.h"
#include "chat/jinja/evaluator.h"
#include "chat/jinja/globals.h"
#include "chat/jinja/loop.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/print.h"

namespace tacit::jinja {
namespace {

std::shared_ptr<Scope> scope_within(const Scope& parent) {
  return std::make_shared<Scope>(&parent);
}

Scope& still_open(const std::weak_ptr<Scope>& scope) {
  if (scope.expired()) fail("a macro or loop is used after the end of the block that defines it");
  return *scope.lock();
}

class Interpreter {
 public:
  explicit Interpreter(int64_t& line) : evaluator_(line) {}

  Jump run(const Block& block, Scope& scope, Text& out) {
    for (const Statement& statement : block) {
      Evaluator::Visit visit(evaluator_, statement.line);
      const Jump jump =
          std::visit([&](const auto& node) { return execute(node, scope, out); }, statement.node);
      visit.finish();
      if (jump != Jump::kNone) return jump;
    }
    return Jump::kNone;
  }

 private:
  Value evaluate(const Expression* node, const Scope& scope) {
    return evaluator_.evaluate(*node, scope);
  }

  Jump execute(const Output& node, Scope& scope, Text& out) {
    out.append(to_text(evaluate(node.value, scope)));
    return Jump::kNone;
  }

  Jump execute(const If& node, Scope& scope, Text& out) {
    for (const If::Branch& branch : node.branches) {
      if (branch.condition == nullptr || evaluate(branch.condition, scope).truthy()) {
        return run(branch.body, scope, out);
      }
    }
    return Jump::kNone;
  }

  Jump execute(const For& node, Scope& scope, Text& out) {
    return run_loop(node, evaluate(node.items, scope), 0, scope, out);
  }

  static Jump execute(Jump jump, Scope& /*scope*/, Text& /*out*/) { return jump; }

  Jump execute(const Assignment& node, Scope& scope, Text& /*out*/) {
    assign(*node.target, evaluate(node.value, scope), scope);
    return Jump::kNone;
  }

  Jump execute(const Scoped& node, Scope& scope, Text& out) {
    const auto inner = scope_within(scope);
    for (const auto& [target, value] : node.assignments) {
      assign(*target, evaluate(value, scope), *inner);
    }
    return run(node.body, *inner, out);
  }

  Jump execute(const Capture& node, Scope& scope, Text& out) {
    const auto inner = scope_within(scope);
    Text captured;
    if (const Jump jump = run(node.body, *inner, captured); jump != Jump::kNone) return jump;
    inner->variables.set(Text(), captured);
    if (node.target != nullptr) {
      assign(*node.target, evaluate(node.result, *inner), scope);
    } else {
      out.append(to_text(evaluate(node.result, *inner)));
    }
    return Jump::kNone;
  }

  Jump execute(const Macro& node, Scope& scope, Text& /*out*/) {
    scope.variables.set(node.name, close_over(node, scope));
    return Jump::kNone;
  }

  Jump execute(const CallBlock& node, Scope& scope, Text& out) {
    const Value function = evaluate(node.call->operands[0], scope);
    Arguments arguments = evaluator_.arguments(*node.call, scope);
    arguments.named.set(caller_name_, close_over(node.caller, scope));
    out.append(to_text(call(function, arguments)));
    return Jump::kNone;
  }

  void assign(const Expression& target, Value value, Scope& scope) {
    if (target.kind == Expression::Kind::kVariable) {
      return scope.variables.set(target.value, std::move(value));
    }
    if (target.kind == Expression::Kind::kAttribute) {
      const Value owner = evaluate(target.operands[0], scope);
      auto* object = dynamic_cast<Namespace*>(owner.as_object());
      if (object == nullptr) owner.fail_expecting("a namespace");
      return object->fields.set(target.value, std::move(value));
    }
    const Sequence items(std::move(value));
    if (items.size() != std::ssize(target.operands)) {
      fail("expected {} values to unpack, not {}", target.operands.size(), items.size());
    }
    for (int64_t i = 0; i < items.size(); ++i) assign(*target.operands[i], items[i], scope);
  }

  Loop::Options loop_options(const For& node, int64_t level, Scope& scope) {
    Loop::Options options{.level = level};
    if (node.condition != nullptr) {
      options.condition = [this, &node, outer = scope.weak_from_this()](const Value& item) {
        Scope trial(&still_open(outer));
        assign(*node.target, item, trial);
        return evaluate(node.condition, trial).truthy();
      };
    }
    if (node.recursive) {
      options.recurse = [this, &node, level, outer = scope.weak_from_this()](const Value& items) {
        Text out;
        run_loop(node, items, level + 1, still_open(outer), out);
        return out;
      };
    }
    return options;
  }

  Jump run_loop(const For& node, const Value& items, int64_t level, Scope& scope, Text& out) {
    const auto loop = std::make_shared<Loop>(items, loop_options(node, level, scope));
    const auto pass = scope_within(scope);
    // As in Jinja, the else block runs unless some pass reaches the end of the body.
    bool completed_a_pass = false;
    for (Jump jump = Jump::kNone; jump != Jump::kBreak && loop->advance();) {
      pass->variables.clear();
      assign(*node.target, loop->item(), *pass);
      pass->variables.set(loop_name_, Value(loop));
      jump = run(node.body, *pass, out);
      if (jump == Jump::kNone) completed_a_pass = true;
    }
    pass->variables.clear();
    return completed_a_pass ? Jump::kNone : run(node.otherwise, *pass, out);
  }

  Value close_over(const Macro& macro, Scope& scope) {
    return make_function([this, &macro, outer = scope.weak_from_this()](const Arguments& given) {
      const auto inner = scope_within(still_open(outer));
      bind_named(macro, given, *inner);
      bind_positional(macro, given.positional, *inner);
      Text out;
      run(macro.body, *inner, out);
      return out;
    });
  }

  void bind_named(const Macro& macro, const Arguments& given, Scope& scope) const {
    const auto unfilled =
        std::span(macro.parameters)
            .subspan(std::min(given.positional.size(), std::ssize(macro.parameters)));
    Dict extra;
    for (const Dict::Entry& entry : given.named.entries()) {
      Budget::spend(std::ssize(unfilled));
      const auto is_named = [&](const auto& parameter) {
        return equal(parameter.name, entry.first);
      };
      const bool expected =
          std::ranges::any_of(unfilled, is_named) || equal(entry.first, caller_name_);
      if (!expected && !macro.takes_kwargs) {
        fail("unexpected argument {} to {}", in_quotes(entry.first.text().view()),
             in_quotes(macro.name.text().view()));
      }
      (expected ? scope.variables : extra).set(entry.first, entry.second);
    }
    if (macro.takes_kwargs) scope.variables.set("kwargs", std::move(extra));
  }

  // A parameter that has neither an argument nor a default is undefined.
  void bind_positional(const Macro& macro, const List& given, Scope& scope) {
    const int64_t count = std::ssize(macro.parameters);
    for (int64_t i = 0; i < count; ++i) {
      const auto& [name, fallback] = macro.parameters[i];
      if (i < given.size()) {
        scope.variables.set(name, given[i]);
      } else if (scope.variables.find(name) == nullptr) {
        scope.variables.set(name, fallback ? evaluate(fallback, scope) : Undefined{name.text()});
      }
    }
    if (macro.takes_varargs) {
      scope.variables.set("varargs", given.between(std::min(count, given.size()), given.size()));
    } else if (given.size() > count) {
      fail("{} takes at most {} arguments, not {}", in_quotes(macro.name.text().view()), count,
           given.size());
    }
  }

  Evaluator evaluator_;
  Value loop_name_ = "loop";
  Value caller_name_ = "caller";
};

}  // namespace

Text interpret(const Block& body, const Dict& variables, std::chrono::system_clock::time_point now,
               int64_t& line) {
  Globals globals(now);
  Interpreter interpreter(line);
  const auto scope = std::make_shared<Scope>(nullptr);
  globals.define_in(scope->variables);
  scope->variables.update(variables);
  Text out;
  interpreter.run(body, *scope, out);
  return out;
}

}  // namespace tacit::jinja
