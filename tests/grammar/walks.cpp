#include "grammar/walks.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <vector>

#include "grammar/compiler.h"
#include "tokenizer/spelling.h"

namespace tacit::test {
namespace {

Vocabulary make_vocabulary() {
  std::set<std::string> pieces{"{\"",      "\":",    "\": \"",
                               "\",",      "\", \"", "\"}",
                               "\"]",      "},",     "[{",
                               "]}",       "}}",     "[]",
                               "{}",       "\"\"",   ", ",
                               ",\n",      "\n  ",   "  ",
                               "\\n",      "\\\"",   "\\u",
                               "\\u00",    "ud8",    "true",
                               "false",    "null",   "ab",
                               "abc",      "ba",     "aa",
                               "a\"",      "\"a",    "\"b\":",
                               " a",       "10",     "00",
                               "123",      ".5",     "0.",
                               "-1",       "e+",     "1,",
                               "1}",       "</",     "arg",
                               "é",        "éa",     "日本",
                               "\xE6\x97", "\xA5\"", "😀",
                               "\u2028",   "x\ny",   "call",
                               "_call>",   "<tool",  "abcabcabcabcabcabcabcabc"};
  for (int byte = 0; byte < 256; ++byte) pieces.insert(std::string(1, static_cast<char>(byte)));
  Vocabulary vocabulary{.source = "the test vocabulary"};
  for (const std::string& piece : pieces) {
    append_spelling(vocabulary.kind, piece, vocabulary.tokens.emplace_back());
    vocabulary.types.push_back(TokenType::kNormal);
  }
  const auto add = [&](const char* text, TokenType type) {
    vocabulary.tokens.emplace_back(text);
    vocabulary.types.push_back(type);
  };
  add("<0x61>", TokenType::kByte);  // a second token for "a"
  add("[PAD]", TokenType::kUnused);
  add("<|end|>", TokenType::kControl);
  for (const char* text : {"<think>", "</think>", "<tool_call>", "</tool_call>", "<arg_key>",
                           "</arg_key>", "<arg_value>", "</arg_value>"}) {
    add(text, TokenType::kUserDefined);
  }
  return vocabulary;
}

TokenId random_leading_token(std::string_view text, std::mt19937& random) {
  const Tokenizer& tokenizer = walk_tokenizer();
  std::vector<TokenId> tokens;
  for (TokenId token = 0; token < tokenizer.size(); ++token) {
    const std::string_view piece = tokenizer.piece(token);
    if (piece.empty() || !text.starts_with(piece)) continue;
    if (tokenizer.find_special(piece) == token) return token;
    tokens.push_back(token);
  }
  return tokens[random() % tokens.size()];
}

bool allows_one_way(const std::shared_ptr<const Grammar>& grammar, std::string_view text,
                    std::mt19937& random) {
  Matcher matcher(grammar);
  while (!text.empty()) {
    const TokenId token = random_leading_token(text, random);
    const bool in_mask = matcher.allowed()->allows(token);
    const bool taken = matcher.advance(token);
    EXPECT_EQ(in_mask, taken) << "before " << text;
    if (!taken) return false;
    text.remove_prefix(walk_tokenizer().piece(token).size());
  }
  return matcher.complete();
}

}  // namespace

const Tokenizer& walk_tokenizer() {
  static const Tokenizer kTokenizer(make_vocabulary());
  return kTokenizer;
}

TokenId special(std::string_view text) {
  return walk_tokenizer().find_special(text).value();
}

std::shared_ptr<const Grammar> compile(const GrammarSpec& spec) {
  static const GrammarCompiler kCompiler(walk_tokenizer());
  return kCompiler.compile(spec);
}

bool allows(const std::shared_ptr<const Grammar>& grammar, std::string_view text) {
  std::mt19937 random(text.size());
  const bool verdict = allows_one_way(grammar, text, random);
  for (int again = 0; again < 3; ++again) {
    EXPECT_EQ(allows_one_way(grammar, text, random), verdict) << text;
  }
  return verdict;
}

void expect_language(const GrammarSpec& spec, const std::vector<std::string>& allowed,
                     const std::vector<std::string>& forbidden) {
  const auto grammar = compile(spec);
  for (const std::string& text : allowed) EXPECT_TRUE(allows(grammar, text)) << text;
  for (const std::string& text : forbidden) EXPECT_FALSE(allows(grammar, text)) << text;
}

std::optional<std::string> random_reply(const std::shared_ptr<const Grammar>& grammar,
                                        std::mt19937& random) {
  const Tokenizer& tokenizer = walk_tokenizer();
  Matcher matcher(grammar);
  std::string reply;
  for (int length = 0; length < 300; ++length) {
    const std::shared_ptr<const TokenMask> mask = matcher.allowed();
    const bool compares = random() % 8 == 0;
    std::vector<TokenId> tokens;
    std::vector<TokenId> closing;
    for (TokenId token = 0; token < tokenizer.size(); ++token) {
      if (compares && mask->allows(token) != Matcher(matcher).advance(token)) {
        ADD_FAILURE() << "the mask is wrong about " << tokenizer.piece(token) << " after " << reply;
      }
      if (!mask->allows(token)) continue;
      tokens.push_back(token);
      if (tokenizer.piece(token).find_first_of("\"]}>") != std::string::npos) {
        closing.push_back(token);
      }
    }
    if (matcher.complete() && (tokens.empty() || random() % 4 == 0)) return reply;
    if (!closing.empty() && random() % 4 == 0) tokens = closing;
    const TokenId token = tokens.empty() ? -1 : tokens[random() % tokens.size()];
    if (!matcher.advance(token)) {
      ADD_FAILURE() << "a dead end after " << reply;
      break;
    }
    reply += tokenizer.piece(token);
  }
  return std::nullopt;
}

}  // namespace tacit::test
