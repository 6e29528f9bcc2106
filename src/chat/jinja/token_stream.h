#pragma once

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "chat/jinja/lexer.h"
#include "chat/jinja/value.h"

namespace tacit::jinja {

// The parser's place in the tokens. A `word` is a name or an operator.
class TokenStream {
 public:
  // Keeps `line` at the line of the next token.
  TokenStream(std::vector<Token> tokens, int64_t& line) : tokens_(std::move(tokens)), line_(line) {
    line_ = peek().line;
  }

  int64_t line() const { return line_; }

  const Token& peek(size_t ahead = 0) const {
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
  }

  const Token& next() {
    const Token& token = peek();
    ++position_;
    line_ = peek().line;
    return token;
  }

  bool at(Token::Kind kind) const { return peek().kind == kind; }

  bool at(std::string_view word, size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == Token::Kind::kName || token.kind == Token::Kind::kOperator) &&
           token.text == word;
  }

  template <class KindOrWord>
  bool accept(const KindOrWord& wanted) {
    const bool found = at(wanted);
    if (found) next();
    return found;
  }

  void expect(std::string_view word) {
    if (!accept(word)) fail_expecting(in_quotes(word));
  }

  void expect_tag_end() {
    if (!accept(Token::Kind::kTagEnd)) fail_expecting("the end of the tag");
  }

  Text expect_name() {
    if (!at(Token::Kind::kName)) fail_expecting("a name");
    return Text(next().text);
  }

  [[noreturn]] void fail_expecting(std::string_view expected) const {
    fail("expected {}, not {}", expected,
         at(Token::Kind::kEnd) ? "the end of the template" : in_quotes(peek().text));
  }

 private:
  std::vector<Token> tokens_;
  size_t position_ = 0;
  int64_t& line_;
};

}  // namespace tacit::jinja
