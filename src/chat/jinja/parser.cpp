#include "chat/jinja/parser.h"

#include <algorithm>
#include <initializer_list>

#include "chat/jinja/expression_parser.h"
#include "chat/jinja/token_stream.h"

namespace tacit::jinja {
namespace {

// Each statement's function starts after its keyword and stops before the end of its last tag.
class Parser {
 public:
  Parser(TokenStream& tokens, std::deque<Expression>& nodes)
      : tokens_(tokens), nodes_(nodes), expressions_(tokens, nodes) {}

  Block whole_template() { return statements_until({}, 1); }

 private:
  using Keywords = std::initializer_list<std::string_view>;

  // Stops at the keyword of a tag that is one of `ends`. The last of those closes the block.
  Block statements_until(Keywords ends, int64_t opening_line) {
    const DepthGuard guard(depth_, kMaxSyntaxDepth, "a block");
    Block block;
    while (!tokens_.at(Token::Kind::kEnd)) {
      const int64_t line = tokens_.line();
      if (tokens_.at(Token::Kind::kData)) {
        block.push_back({line, Output{expressions_.constant(Text(tokens_.peek().text))}});
        tokens_.next();
        continue;
      }
      if (tokens_.next().kind == Token::Kind::kOutputBegin) {
        block.push_back({line, Output{expressions_.expressions()}});
      } else if (std::ranges::any_of(ends, [&](auto end) { return tokens_.at(end); })) {
        return block;
      } else {
        block.push_back({line, statement()});
      }
      tokens_.expect_tag_end();
    }
    if (ends.size() == 0) return block;
    fail("the block that starts on line {} has no '{}'", opening_line, *std::rbegin(ends));
  }

  Block body_until(Keywords ends) {
    tokens_.accept(":");
    const int64_t opening_line = tokens_.line();
    tokens_.expect_tag_end();
    return statements_until(ends, opening_line);
  }

  Block body_through(std::string_view end) {
    Block block = body_until({end});
    tokens_.next();
    return block;
  }

  decltype(Statement::node) statement() {
    if (tokens_.accept("if")) return if_statement();
    if (tokens_.accept("for")) return for_statement();
    if (tokens_.accept("break")) return jump(Jump::kBreak);
    if (tokens_.accept("continue")) return jump(Jump::kContinue);
    if (tokens_.accept("with")) return with_statement();
    if (tokens_.accept("generation")) return Scoped{{}, body_through("endgeneration")};
    if (tokens_.accept("macro")) return macro_statement();
    if (tokens_.accept("call")) return call_statement();
    if (tokens_.accept("filter")) {
      return capture(nullptr, expressions_.filter(expressions_.variable({})), "endfilter");
    }
    if (!tokens_.accept("set")) fail("unexpected tag {}", in_quotes(tokens_.peek().text));
    const Expression* target = expressions_.targets();
    if (tokens_.accept("=")) return Assignment{target, expressions_.expressions()};
    return capture(target, expressions_.variable({}), "endset");
  }

  If if_statement() {
    If node;
    do {
      const Expression* condition = expressions_.expressions();
      node.branches.push_back({condition, body_until({"elif", "else", "endif"})});
    } while (tokens_.accept("elif"));
    if (tokens_.next().text == "else") node.branches.push_back({nullptr, body_through("endif")});
    return node;
  }

  For for_statement() {
    For node{.target = expressions_.targets()};
    tokens_.expect("in");
    node.items = expressions_.expressions_before_if();
    if (tokens_.accept("if")) node.condition = expressions_.expression();
    node.recursive = tokens_.accept("recursive");
    const bool was_in_loop = std::exchange(in_loop_, true);
    node.body = body_until({"else", "endfor"});
    in_loop_ = was_in_loop;
    if (tokens_.next().text == "else") node.otherwise = body_through("endfor");
    return node;
  }

  Jump jump(Jump kind) const {
    if (!in_loop_) fail("'{}' is outside a loop", kind == Jump::kBreak ? "break" : "continue");
    return kind;
  }

  Scoped with_statement() {
    Scoped node;
    while (!tokens_.at(Token::Kind::kTagEnd)) {
      if (!node.assignments.empty()) tokens_.expect(",");
      const Expression* target = expressions_.targets();
      tokens_.expect("=");
      node.assignments.push_back({target, expressions_.expression()});
    }
    node.body = body_through("endwith");
    return node;
  }

  Capture capture(const Expression* target, const Expression* result, std::string_view end) {
    while (tokens_.accept("|")) result = expressions_.filter(result);
    return {target, result, body_through(end)};
  }

  Macro macro_statement() {
    Macro macro{.name = tokens_.expect_name()};
    tokens_.expect("(");
    read_parameters(macro);
    read_body(macro, "endmacro");
    return macro;
  }

  CallBlock call_statement() {
    Macro caller{.name = "caller"};
    if (tokens_.accept("(")) read_parameters(caller);
    const Expression* call = expressions_.expression();
    if (call->kind != Expression::Kind::kCall) fail("a call block needs a call");
    read_body(caller, "endcall");
    return {call, std::move(caller)};
  }

  void read_parameters(Macro& macro) {
    while (!tokens_.accept(")")) {
      const Text name = tokens_.expect_name();
      macro.parameters.push_back({name, tokens_.accept("=") ? expressions_.expression() : nullptr});
      if (!tokens_.at(")")) tokens_.expect(",");
    }
  }

  void read_body(Macro& macro, std::string_view end) {
    const size_t first_node = nodes_.size();
    const bool was_in_loop = std::exchange(in_loop_, false);
    macro.body = body_through(end);
    in_loop_ = was_in_loop;
    for (size_t i = first_node; i < nodes_.size(); ++i) {
      if (nodes_[i].kind != Expression::Kind::kVariable) continue;
      const std::string_view name = nodes_[i].value.text().view();
      if (name == "varargs") macro.takes_varargs = true;
      if (name == "kwargs") macro.takes_kwargs = true;
    }
  }

  TokenStream& tokens_;
  const std::deque<Expression>& nodes_;
  ExpressionParser expressions_;
  int64_t depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

std::unique_ptr<const SyntaxTree> parse(std::string_view source, int64_t& line) {
  TokenStream tokens(tokenize(source, line), line);
  auto tree = std::make_unique<SyntaxTree>();
  tree->body = Parser(tokens, tree->expressions).whole_template();
  return tree;
}

}  // namespace tacit::jinja
