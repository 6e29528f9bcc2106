#pragma once

#include <deque>
#include <vector>

#include "chat/jinja/syntax.h"
#include "chat/jinja/token_stream.h"

namespace tacit::jinja {

// Recursive descent, with Jinja's precedences.
class ExpressionParser {
 public:
  using Node = const Expression*;

  ExpressionParser(TokenStream& tokens, std::deque<Expression>& nodes)
      : tokens_(tokens), nodes_(nodes) {}

  Node expression();

  // These also take several expressions with commas between them, as a tuple.
  Node expressions() { return tuple_of(&ExpressionParser::expression); }
  Node expressions_before_if() { return tuple_of(&ExpressionParser::disjunction); }
  Node targets() { return tuple_of(&ExpressionParser::target); }

  // One filter, without the bar before it.
  Node filter(Node subject);

  Node constant(Value value);
  Node variable(Text name);

 private:
  using Kind = Expression::Kind;
  using Rule = Node (ExpressionParser::*)();

  Expression* make(Kind kind, std::vector<Node> operands = {}, Value value = {});

  // Reads items with commas between them, and then `closing`.
  template <class ReadItem>
  void items_until(std::string_view closing, ReadItem read_item);

  Node tuple_of(Rule rule);
  Node target();
  Node disjunction();
  Node conjunction();
  Node negation();
  Node comparison();
  Node arithmetic(int precedence);
  Node signed_operand();
  Node filtered(Node node);
  Node test(Node subject);
  Node postfix(Node node);
  Node member(Node object);
  Node subscript(Node object);
  Node with_arguments(Expression* call);
  Node primary();
  Node name_or_keyword();
  Node number();

  TokenStream& tokens_;
  std::deque<Expression>& nodes_;
  int64_t depth_ = 0;
};

}  // namespace tacit::jinja
