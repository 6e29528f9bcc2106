#include "chat/jinja/evaluator.h"

#include "base/error.h"
#include "chat/jinja/access.h"
#include "chat/jinja/operators.h"

namespace tacit::jinja {
namespace {

using Kind = Expression::Kind;

Value look_up(const Value& name, const Scope& innermost) {
  for (const Scope* scope = &innermost; scope != nullptr; scope = scope->parent) {
    if (const Value* value = scope->variables.find(name)) return *value;
    Budget::spend();
  }
  return Undefined{name.text()};
}

}  // namespace

Evaluator::Visit::Visit(Evaluator& evaluator, int64_t line)
    : evaluator_(evaluator),
      outer_line_(std::exchange(evaluator.line_, line)),
      guard_(evaluator.depth_, kMaxEvaluationDepth, "evaluation") {
  Budget::spend();
}

Value Evaluator::evaluate(const Expression& node, const Scope& scope) {
  Visit visit(*this, node.line);
  Value value = compute(node, scope);
  visit.finish();
  return value;
}

Value Evaluator::compute(const Expression& node, const Scope& scope) {
  switch (node.kind) {
    case Kind::kConstant:
      return node.value;
    case Kind::kVariable:
      return look_up(node.value, scope);
    case Kind::kList:
    case Kind::kTuple:
      return list(node, scope);
    case Kind::kDict:
      return dict(node, scope);
    default:
      return apply(node, evaluate(*node.operands[0], scope), scope);
  }
}

// Finishes an expression whose first operand is known.
Value Evaluator::apply(const Expression& node, const Value& first, const Scope& scope) {
  const auto operand = [&](size_t index) { return evaluate(*node.operands[index], scope); };
  switch (node.kind) {
    case Kind::kAttribute:
      return get_attribute(first, node.value);
    case Kind::kItem:
      return get_item(first, operand(1));
    case Kind::kSlice:
      return slice(node, first, scope);
    case Kind::kCall:
      return call(first, arguments(node, scope));
    case Kind::kBuiltin:
      if (!node.builtin) fail("unknown filter or test {}", in_quotes(node.value.text().view()));
      return node.builtin(first, arguments(node, scope));
    case Kind::kNot:
      return !first.truthy();
    case Kind::kNegate:
      return negate(first);
    case Kind::kBinary:
      return node.operators[0](first, operand(1));
    case Kind::kComparison:
      return comparison(node, first, scope);
    case Kind::kAnd:
      return first.truthy() ? operand(1) : first;
    case Kind::kOr:
      return first.truthy() ? first : operand(1);
    case Kind::kConditional:
      return operand(first.truthy() ? 1 : 2);
    default:  // an argument, which arguments() puts in its place
      return first;
  }
}

Value Evaluator::list(const Expression& node, const Scope& scope) {
  List items(node.kind == Kind::kTuple ? List::Kind::kTuple : List::Kind::kList);
  for (const Expression* item : node.operands) items.push_back(evaluate(*item, scope));
  return items;
}

Value Evaluator::dict(const Expression& node, const Scope& scope) {
  Dict entries;
  for (size_t i = 0; i < node.operands.size(); i += 2) {
    const Value key = evaluate(*node.operands[i], scope);
    entries.set(key, evaluate(*node.operands[i + 1], scope));
  }
  return entries;
}

Value Evaluator::slice(const Expression& node, const Value& object, const Scope& scope) {
  const Value start = evaluate(*node.operands[1], scope);
  const Value stop = evaluate(*node.operands[2], scope);
  return get_slice(object, start, stop, evaluate(*node.operands[3], scope));
}

Value Evaluator::comparison(const Expression& node, Value left, const Scope& scope) {
  for (size_t i = 0; i < node.operators.size(); ++i) {
    Value right = evaluate(*node.operands[i + 1], scope);
    if (!node.operators[i](left, right).truthy()) return false;
    left = std::move(right);
  }
  return true;
}

Arguments Evaluator::arguments(const Expression& node, const Scope& scope) {
  Arguments result;
  for (const Expression* argument : std::span(node.operands).subspan(1)) {
    Value value = evaluate(*argument, scope);
    if (argument->kind == Kind::kNamed) {
      result.named.set(argument->value, std::move(value));
    } else if (argument->kind == Kind::kSpreadNamed) {
      result.named.update(value.dict());
    } else if (argument->kind == Kind::kSpread) {
      for (Value item : Sequence(value)) result.positional.push_back(std::move(item));
    } else {
      result.positional.push_back(std::move(value));
    }
  }
  return result;
}

Value call(const Value& function, const Arguments& arguments) {
  Object* object = function.as_object();
  if (object == nullptr) function.fail_expecting("a function");
  return object->call(arguments);
}

}  // namespace tacit::jinja
