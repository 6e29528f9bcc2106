#pragma once

#include <cstdint>
#include <memory>

#include "chat/jinja/arguments.h"
#include "chat/jinja/syntax.h"

namespace tacit::jinja {

// The variables of the template, a macro call or one pass of a loop. Only the code that runs in a
// scope owns it, and functions refer to it weakly, so that it forms no cycle with its macros.
struct Scope : std::enable_shared_from_this<Scope> {
  explicit Scope(const Scope* enclosing) : parent(enclosing) {}

  const Scope* parent;
  Dict variables;
};

// Computes expressions, and keeps track of the line and depth that rendering has reached.
class Evaluator {
 public:
  // One step, and one level of recursion. If an Error ends it, `line` stays where that arose.
  class Visit {
   public:
    Visit(Evaluator& evaluator, int64_t line);
    void finish() { evaluator_.line_ = outer_line_; }

   private:
    Evaluator& evaluator_;
    int64_t outer_line_;
    DepthGuard guard_;
  };

  explicit Evaluator(int64_t& line) : line_(line) {}

  Value evaluate(const Expression& node, const Scope& scope);

  // The arguments of a call, filter or test.
  Arguments arguments(const Expression& node, const Scope& scope);

 private:
  Value compute(const Expression& node, const Scope& scope);
  Value apply(const Expression& node, const Value& first, const Scope& scope);
  Value list(const Expression& node, const Scope& scope);
  Value dict(const Expression& node, const Scope& scope);
  Value slice(const Expression& node, const Value& object, const Scope& scope);
  Value comparison(const Expression& node, Value left, const Scope& scope);

  int64_t& line_;
  int64_t depth_ = 0;
};

Value call(const Value& function, const Arguments& arguments);

}  // namespace tacit::jinja
