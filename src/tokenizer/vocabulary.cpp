#include "tokenizer/vocabulary.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "base/error.h"

namespace tacit {
namespace {

// Far above any real token. The work for each token is quadratic in its length.
constexpr size_t kMaxTokenBytes = 4096;

// Real tokenizers have up to three, and each is a level of recursion.
constexpr size_t kMaxSplitPatterns = 64;

}  // namespace

bool Vocabulary::is_special(TokenId token) const {
  const TokenType type = types[token];
  return type == TokenType::kUnknown || type == TokenType::kControl ||
         type == TokenType::kUserDefined;
}

bool Vocabulary::drop_special_tokens_from(TokenId first) {
  for (TokenId token = first; token < size(); ++token) {
    if (!is_special(token) && types[token] != TokenType::kUnused) return false;
    if (token == bos || token == eos || token == unknown ||
        std::ranges::count(prompt_prefix, token) + std::ranges::count(prompt_suffix, token) > 0) {
      return false;
    }
  }
  tokens.resize(first);
  types.resize(first);
  if (!scores.empty()) scores.resize(first);
  std::erase_if(special_rules, [&](const SpecialTokenRule& rule) { return rule.token >= first; });
  return true;
}

void Vocabulary::validate() const {
  if (tokens.empty()) fail("the vocabulary has no tokens");
  if (types.size() != tokens.size()) fail("{} token types for {} tokens", types.size(), size());
  if (!scores.empty() && scores.size() != tokens.size()) {
    fail("{} scores for {} tokens", scores.size(), size());
  }
  if (split_patterns.size() > kMaxSplitPatterns) fail("too many split patterns");
  for (TokenId token = 0; token < size(); ++token) {
    const size_t bytes = tokens[token].size();
    if (bytes > kMaxTokenBytes) fail("token {} is {} bytes long", token, bytes);
    if (!scores.empty() && std::isnan(scores[token])) fail("the score of token {} is NaN", token);
  }

  const auto require_token = [&](std::string_view role, std::optional<TokenId> token) {
    if (token && (*token < 0 || *token >= size())) {
      fail("{} is {}, but there are {} tokens", role, *token, size());
    }
  };
  require_token("the BOS token", bos);
  require_token("the EOS token", eos);
  require_token("the unknown token", unknown);
  for (const TokenId token : prompt_prefix) require_token("a token before the prompt", token);
  for (const TokenId token : prompt_suffix) require_token("a token after the prompt", token);
  for (const SpecialTokenRule& rule : special_rules) require_token("a special token", rule.token);
}

}  // namespace tacit
