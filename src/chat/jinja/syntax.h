#pragma once

#include <cstdint>
#include <deque>
#include <variant>
#include <vector>

#include "chat/jinja/builtins.h"
#include "chat/jinja/value.h"

// A parsed template. Names are held as string values, ready to be looked up.
namespace tacit::jinja {

using BinaryOperator = Value (*)(const Value&, const Value&);

struct Expression {
  // Each comment gives the operands.
  enum class Kind {
    kConstant,     // `value`
    kVariable,     // named by `value`
    kList,         // items...
    kTuple,        // items...
    kDict,         // key, value, key, value...
    kAttribute,    // object; named by `value`
    kItem,         // object, key
    kSlice,        // object, start, stop, step
    kCall,         // function, arguments...
    kBuiltin,      // subject, arguments...; a filter or test, named by `value`
    kNamed,        // the argument `value`=operand
    kSpread,       // the argument *operand
    kSpreadNamed,  // the argument **operand
    kNot,          // operand
    kNegate,       // operand
    kBinary,       // left, right; joined by `operators[0]`
    kComparison,   // a chain, with `operators` between its operands
    kAnd,          // left, right
    kOr,           // left, right
    kConditional,  // condition, if true, if false
  };

  Kind kind;
  int64_t line;
  std::vector<const Expression*> operands;
  Value value;
  std::vector<BinaryOperator> operators;
  Builtin builtin = nullptr;  // an unknown name is an error only if it is reached
};

struct Statement;
using Block = std::vector<Statement>;

// A target is a variable, a tuple of targets, or an attribute of a namespace.
struct Assignment {
  const Expression* target;
  const Expression* value;
};

struct Output {
  const Expression* value;
};

struct If {
  struct Branch {
    const Expression* condition;  // null for else
    Block body;
  };
  std::vector<Branch> branches;
};

struct For {
  const Expression* target;
  const Expression* items;
  const Expression* condition = nullptr;
  bool recursive = false;
  Block body;
  Block otherwise;
};

enum class Jump { kNone, kBreak, kContinue };

// {% with %} and {% generation %}.
struct Scoped {
  std::vector<Assignment> assignments;
  Block body;
};

// {% filter %} and the block form of {% set %}. In `result`, the variable with the empty name is
// the body's text.
struct Capture {
  const Expression* target;  // null to print the result
  const Expression* result;
  Block body;
};

struct Macro {
  struct Parameter {
    Value name;
    const Expression* fallback;  // may be null
  };
  Value name;
  std::vector<Parameter> parameters;
  Block body;
  // A macro takes extra arguments only if its body mentions them.
  bool takes_varargs = false;
  bool takes_kwargs = false;
};

struct CallBlock {
  const Expression* call;
  Macro caller;
};

struct Statement {
  int64_t line;
  std::variant<Output, If, For, Jump, Assignment, Scoped, Capture, Macro, CallBlock> node;
};

struct SyntaxTree {
  // Owned side by side, so that freeing a long chain of operators does not recurse.
  std::deque<Expression> expressions;
  Block body;
};

}  // namespace tacit::jinja
