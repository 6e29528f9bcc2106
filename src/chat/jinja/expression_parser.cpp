#include "chat/jinja/expression_parser.h"

#include "chat/jinja/numbers.h"
#include "chat/jinja/operators.h"

namespace tacit::jinja {
namespace {

using Node = ExpressionParser::Node;

struct Operator {
  std::string_view symbol;
  BinaryOperator apply;
  int precedence = 0;
};

// All of these associate to the left, `**` included.
constexpr int kTightest = 3;
constexpr Operator kArithmetic[] = {
    {"+", add, 0},    {"-", subtract, 0},      {"~", concatenate, 1}, {"*", multiply, 2},
    {"/", divide, 2}, {"//", floor_divide, 2}, {"%", modulo, 2},      {"**", power, kTightest},
};

// "not" stands for "not in".
constexpr Operator kComparisons[] = {
    {"==", [](const Value& a, const Value& b) -> Value { return equal(a, b); }},
    {"!=", [](const Value& a, const Value& b) -> Value { return !equal(a, b); }},
    {"<", [](const Value& a, const Value& b) -> Value { return std::is_lt(compare(a, b)); }},
    {"<=", [](const Value& a, const Value& b) -> Value { return std::is_lteq(compare(a, b)); }},
    {">", [](const Value& a, const Value& b) -> Value { return std::is_gt(compare(a, b)); }},
    {">=", [](const Value& a, const Value& b) -> Value { return std::is_gteq(compare(a, b)); }},
    {"in", [](const Value& a, const Value& b) -> Value { return contains(b, a); }},
    {"not", [](const Value& a, const Value& b) -> Value { return !contains(b, a); }},
};

const Operator* accept_operator(TokenStream& tokens, std::span<const Operator> operators,
                                int precedence = 0) {
  for (const Operator& candidate : operators) {
    if (candidate.precedence == precedence && tokens.accept(candidate.symbol)) return &candidate;
  }
  return nullptr;
}

// A test may take one argument without parentheses: `x is divisibleby 3`.
bool at_bare_argument(const TokenStream& tokens) {
  if (tokens.at(Token::Kind::kOperator)) return tokens.at("[") || tokens.at("{");
  return !tokens.at(Token::Kind::kTagEnd) && !tokens.at("and") && !tokens.at("or") &&
         !tokens.at("if") && !tokens.at("else");
}

}  // namespace

Expression* ExpressionParser::make(Kind kind, std::vector<Node> operands, Value value) {
  const int64_t line = operands.empty() ? tokens_.line() : operands.back()->line;
  return &nodes_.emplace_back(Expression{kind, line, std::move(operands), std::move(value)});
}

Node ExpressionParser::constant(Value value) {
  return make(Kind::kConstant, {}, std::move(value));
}

Node ExpressionParser::variable(Text name) {
  return make(Kind::kVariable, {}, std::move(name));
}

template <class ReadItem>
void ExpressionParser::items_until(std::string_view closing, ReadItem read_item) {
  while (!tokens_.accept(closing)) {
    read_item();
    if (!tokens_.accept(",")) return tokens_.expect(closing);
  }
}

Node ExpressionParser::tuple_of(Rule rule) {
  const Node first = (this->*rule)();
  if (!tokens_.at(",")) return first;
  Expression* tuple = make(Kind::kTuple, {first});
  while (tokens_.accept(",") && !tokens_.at(")") && !tokens_.at(Token::Kind::kTagEnd)) {
    tuple->operands.push_back((this->*rule)());
  }
  return tuple;
}

Node ExpressionParser::target() {
  const DepthGuard guard(depth_, kMaxSyntaxDepth, "an expression");
  if (tokens_.accept("(")) {
    const Node tuple = targets();
    tokens_.expect(")");
    return tuple;
  }
  const Node name = variable(tokens_.expect_name());
  return tokens_.accept(".") ? make(Kind::kAttribute, {name}, tokens_.expect_name()) : name;
}

Node ExpressionParser::expression() {
  const DepthGuard guard(depth_, kMaxSyntaxDepth, "an expression");
  Node node = disjunction();
  while (tokens_.accept("if")) {
    const Node condition = disjunction();
    const Node otherwise = tokens_.accept("else") ? expression() : constant(Undefined{});
    node = make(Kind::kConditional, {condition, node, otherwise});
  }
  return node;
}

Node ExpressionParser::disjunction() {
  Node node = conjunction();
  while (tokens_.accept("or")) node = make(Kind::kOr, {node, conjunction()});
  return node;
}

Node ExpressionParser::conjunction() {
  Node node = negation();
  while (tokens_.accept("and")) node = make(Kind::kAnd, {node, negation()});
  return node;
}

Node ExpressionParser::negation() {
  if (!tokens_.accept("not")) return comparison();
  const DepthGuard guard(depth_, kMaxSyntaxDepth, "an expression");
  return make(Kind::kNot, {negation()});
}

Node ExpressionParser::comparison() {
  const Node first = arithmetic(0);
  Expression* chain = nullptr;
  while (const Operator* found = accept_operator(tokens_, kComparisons)) {
    if (found->symbol == "not") tokens_.expect("in");
    if (chain == nullptr) chain = make(Kind::kComparison, {first});
    chain->operators.push_back(found->apply);
    chain->operands.push_back(arithmetic(0));
  }
  return chain != nullptr ? chain : first;
}

Node ExpressionParser::arithmetic(int precedence) {
  if (precedence > kTightest) return filtered(signed_operand());
  Node node = arithmetic(precedence + 1);
  while (const Operator* found = accept_operator(tokens_, kArithmetic, precedence)) {
    Expression* binary = make(Kind::kBinary, {node, arithmetic(precedence + 1)});
    binary->operators = {found->apply};
    node = binary;
  }
  return node;
}

Node ExpressionParser::signed_operand() {
  if (!tokens_.at("-") && !tokens_.at("+")) return postfix(primary());
  const DepthGuard guard(depth_, kMaxSyntaxDepth, "an expression");
  const bool negative = tokens_.next().text == "-";
  const Node operand = signed_operand();
  return negative ? make(Kind::kNegate, {operand}) : operand;
}

Node ExpressionParser::filtered(Node node) {
  while (tokens_.at("|") || tokens_.at("is")) {
    node = tokens_.next().text == "|" ? filter(node) : test(node);
  }
  return node;
}

Node ExpressionParser::filter(Node subject) {
  Expression* node = make(Kind::kBuiltin, {subject}, tokens_.expect_name());
  node->builtin = find_filter(node->value.text().view());
  return tokens_.accept("(") ? with_arguments(node) : node;
}

Node ExpressionParser::test(Node subject) {
  const bool negated = tokens_.accept("not");
  Expression* node = make(Kind::kBuiltin, {subject}, tokens_.expect_name());
  node->builtin = find_test(node->value.text().view());
  if (tokens_.accept("(")) {
    with_arguments(node);
  } else if (at_bare_argument(tokens_)) {
    node->operands.push_back(postfix(primary()));
  }
  return negated ? make(Kind::kNot, {node}) : node;
}

Node ExpressionParser::postfix(Node node) {
  while (true) {
    if (tokens_.accept(".")) {
      node = member(node);
    } else if (tokens_.accept("[")) {
      node = subscript(node);
      tokens_.expect("]");
    } else if (tokens_.accept("(")) {
      node = with_arguments(make(Kind::kCall, {node}));
    } else {
      return node;
    }
  }
}

Node ExpressionParser::member(Node object) {
  if (tokens_.at(Token::Kind::kInteger)) return make(Kind::kItem, {object, number()});
  return make(Kind::kAttribute, {object}, tokens_.expect_name());
}

Node ExpressionParser::subscript(Node object) {
  const auto bound = [&] {
    return tokens_.at(":") || tokens_.at("]") ? constant(None{}) : expression();
  };
  const Node start = tokens_.at(":") ? constant(None{}) : expressions();
  if (!tokens_.accept(":")) return make(Kind::kItem, {object, start});
  const Node stop = bound();
  const Node step = tokens_.accept(":") ? bound() : constant(None{});
  return make(Kind::kSlice, {object, start, stop, step});
}

Node ExpressionParser::with_arguments(Expression* call) {
  items_until(")", [&] {
    if (tokens_.at("*") || tokens_.at("**")) {
      const Kind kind = tokens_.next().text == "*" ? Kind::kSpread : Kind::kSpreadNamed;
      call->operands.push_back(make(kind, {expression()}));
    } else if (tokens_.at("=", 1)) {
      const Text name = tokens_.expect_name();
      tokens_.next();
      call->operands.push_back(make(Kind::kNamed, {expression()}, name));
    } else {
      call->operands.push_back(expression());
    }
  });
  return call;
}

Node ExpressionParser::primary() {
  if (tokens_.at(Token::Kind::kName)) return name_or_keyword();
  if (tokens_.at(Token::Kind::kInteger) || tokens_.at(Token::Kind::kFloat)) return number();
  if (tokens_.at(Token::Kind::kString)) {
    Text text;
    while (tokens_.at(Token::Kind::kString)) text.append(tokens_.next().text);
    return constant(text);
  }
  if (tokens_.accept("(")) {
    const Node inner = tokens_.at(")") ? make(Kind::kTuple) : expressions();
    tokens_.expect(")");
    return inner;
  }
  if (tokens_.accept("[")) {
    Expression* list = make(Kind::kList);
    items_until("]", [&] { list->operands.push_back(expression()); });
    return list;
  }
  if (!tokens_.accept("{")) tokens_.fail_expecting("an expression");
  Expression* dict = make(Kind::kDict);
  items_until("}", [&] {
    dict->operands.push_back(expression());
    tokens_.expect(":");
    dict->operands.push_back(expression());
  });
  return dict;
}

Node ExpressionParser::name_or_keyword() {
  if (tokens_.accept("true") || tokens_.accept("True")) return constant(true);
  if (tokens_.accept("false") || tokens_.accept("False")) return constant(false);
  if (tokens_.accept("none") || tokens_.accept("None")) return constant(None{});
  const Node node = variable(Text(tokens_.peek().text));
  tokens_.next();
  return node;
}

Node ExpressionParser::number() {
  const Token& token = tokens_.next();
  if (token.kind == Token::Kind::kFloat) {
    if (const auto real = parse_float(token.text)) return constant(*real);
  } else if (const auto integer = parse_integer(token.text, 0)) {
    return constant(*integer);
  }
  fail("malformed number {}", in_quotes(token.text));
}

}  // namespace tacit::jinja
