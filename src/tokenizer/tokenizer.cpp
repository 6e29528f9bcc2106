#include "tokenizer/tokenizer.h"

#include <algorithm>
#include <bit>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/memory_budget.h"
#include "base/work_limit.h"
#include "tokenizer/merge_table.h"
#include "tokenizer/piece_encoder.h"
#include "tokenizer/special_matcher.h"
#include "tokenizer/spelling.h"
#include "tokenizer/splitter.h"
#include "tokenizer/unicode.h"

namespace tacit {
namespace {

// The space that kEveryFragment adds is part of normalising, which applies to these tokens too.
std::string_view normalized_prefix(const Vocabulary& vocabulary) {
  return vocabulary.space_prefix == SpacePrefix::kEveryFragment ? " " : "";
}

SpecialMatcher make_matcher(const Vocabulary& vocabulary, bool normalized) {
  std::unordered_map<TokenId, SpecialTokenRule> rules;
  for (const SpecialTokenRule& rule : vocabulary.special_rules) rules[rule.token] = rule;
  const std::string prefix(normalized ? normalized_prefix(vocabulary) : "");
  std::vector<SpecialMatcher::Entry> entries;
  for (TokenId token = 0; token < vocabulary.size(); ++token) {
    if (!vocabulary.is_special(token) || vocabulary.tokens[token].empty()) continue;
    const SpecialTokenRule rule = rules.contains(token) ? rules[token] : SpecialTokenRule{token};
    if (rule.normalized == normalized) entries.push_back({prefix + vocabulary.tokens[token], rule});
  }
  return SpecialMatcher(std::move(entries));
}

std::string piece_of(const Vocabulary& vocabulary, TokenId token) {
  const std::string& spelling = vocabulary.tokens[token];
  if (vocabulary.is_special(token)) return spelling;
  std::string bytes;
  if (vocabulary.types[token] == TokenType::kByte) {
    bytes += static_cast<char>(*parse_byte_token(spelling));
  } else if (vocabulary.types[token] == TokenType::kNormal) {
    append_bytes(vocabulary.kind, spelling, bytes);
  }
  return bytes;
}

bool overlaps(std::span<const TextRange> ranges, TextRange target) {
  auto range = std::ranges::upper_bound(ranges, target.begin, {}, &TextRange::end);
  while (range != ranges.end() && range->begin == range->end) ++range;
  return range != ranges.end() && range->begin < target.end;
}

}  // namespace

struct Tokenizer::Implementation {
  class Encoding;

  explicit Implementation(Vocabulary valid) : vocabulary(std::move(valid)) {
    vocabulary.merges = std::vector<std::string>();  // the table has replaced them
    pieces.reserve(vocabulary.tokens.size());
    for (TokenId token = 0; token < vocabulary.size(); ++token) {
      pieces.push_back(piece_of(vocabulary, token));
      if (vocabulary.is_special(token)) specials[vocabulary.tokens[token]] = token;
    }
  }

  bool has(TokenId token) const { return token >= 0 && token < vocabulary.size(); }
  bool is_special(TokenId token) const { return has(token) && vocabulary.is_special(token); }
  bool is_control(TokenId token) const {
    return is_special(token) && vocabulary.types[token] != TokenType::kUserDefined;
  }
  bool is_markup(TokenId token) const {
    if (!is_special(token)) return false;
    const std::string& text = vocabulary.tokens[token];
    return is_control(token) || text.starts_with('<') || text.starts_with('[') ||
           text.starts_with("]<]") || text.starts_with("]~") || text.starts_with("｜");
  }

  Vocabulary vocabulary;
  MergeTable table{vocabulary};
  Splitter splitter{vocabulary.split_patterns};
  SpecialMatcher exact_matcher = make_matcher(vocabulary, /*normalized=*/false);
  SpecialMatcher normalized_matcher = make_matcher(vocabulary, /*normalized=*/true);
  std::vector<std::string> pieces;
  std::unordered_map<std::string_view, TokenId> specials;
};

// One call to encode(). Special tokens cut the text into fragments, patterns split a fragment into
// pieces, and merges turn a piece into tokens. Each `offset` is a position in the whole text.
class Tokenizer::Implementation::Encoding {
 public:
  using IsHidden = bool (Implementation::*)(TokenId token) const;

  // Tokens for which `is_hidden` holds are not recognised in the `plain` ranges.
  Encoding(const Implementation& tokenizer, std::span<const TextRange> plain, IsHidden is_hidden)
      : tokenizer_(tokenizer),
        vocabulary_(tokenizer.vocabulary),
        plain_(plain),
        is_hidden_(is_hidden),
        encoder_(tokenizer.vocabulary, tokenizer.table) {}

  std::vector<TokenId> run(std::string_view text) && {
    const Charge copy(std::ssize(text));  // as it is normalised or given a prefix
    cut(tokenizer_.exact_matcher, text, 0, &Encoding::cut_normalized);
    return std::move(tokens_);
  }

 private:
  using Stage = void (Encoding::*)(std::string_view fragment, size_t offset);

  bool counts(TokenId token, size_t offset) const {
    return !(tokenizer_.*is_hidden_)(token) ||
           !overlaps(plain_, {offset, offset + vocabulary_.tokens[token].size()});
  }

  // Comes before the tokens of that much text are added. Each byte gives at most one.
  void expect_bytes(size_t bytes) {
    count_work(static_cast<int64_t>(bytes));
    if (tokens_.size() + bytes <= tokens_.capacity()) return;
    const size_t capacity = std::bit_ceil(tokens_.size() + bytes);
    const auto memory = static_cast<int64_t>(capacity * sizeof(TokenId));
    memory_.add(memory);
    tokens_.reserve(capacity);
    memory_.resize(memory);
  }

  void encode_piece(std::string_view piece) {
    expect_bytes(piece.size());
    encoder_.encode(piece, tokens_);
  }

  // Emits the special tokens in `text`, and hands what lies between them to `next`.
  void cut(const SpecialMatcher& matcher, std::string_view text, size_t offset, Stage next) {
    const auto filter = [&](TokenId token, size_t position) {
      return counts(token, offset + position);
    };
    for (size_t position = 0; position < text.size();) {
      const auto match = matcher.find(text, position, filter);
      const size_t end = match ? match->begin : text.size();
      if (end > position) (this->*next)(text.substr(position, end - position), offset + position);
      if (!match) break;
      expect_bytes(1);
      tokens_.push_back(match->token);
      position = match->end;
    }
  }

  // The matcher's entries have the same prefix, so its positions are still those of `fragment`.
  void cut_normalized(std::string_view fragment, size_t offset) {
    const std::string prefixed = std::string(normalized_prefix(vocabulary_)).append(fragment);
    cut(tokenizer_.normalized_matcher, prefixed, offset, &Encoding::encode_fragment);
  }

  bool needs_space(std::string_view fragment, size_t offset) const {
    const bool wanted = vocabulary_.space_prefix == SpacePrefix::kFragmentIfMissing ||
                        (vocabulary_.space_prefix == SpacePrefix::kTextIfMissing && offset == 0);
    const bool marked =
        vocabulary_.kind == TokenizerKind::kSentencePiece && fragment.starts_with(kSpaceMark);
    return wanted && !marked && !fragment.starts_with(' ');
  }

  void encode_fragment(std::string_view fragment, size_t offset) {
    std::string prefixed;
    if (needs_space(fragment, offset)) fragment = prefixed.assign(" ").append(fragment);
    while (!fragment.empty()) {
      const bool valid = first_character(fragment).valid();
      const std::string_view run = leading_run(fragment, valid);
      if (!valid) {
        encode_piece(run);
      } else if (vocabulary_.normalize_nfc) {
        encode_pieces(to_nfc(run));
      } else {
        encode_pieces(run);
      }
      fragment.remove_prefix(run.size());
    }
  }

  void encode_pieces(std::string_view text) {
    tokenizer_.splitter.split(text, [&](std::string_view piece) { encode_piece(piece); });
  }

  const Implementation& tokenizer_;
  const Vocabulary& vocabulary_;
  std::span<const TextRange> plain_;
  IsHidden is_hidden_;
  PieceEncoder encoder_;
  std::vector<TokenId> tokens_;
  Charge memory_;  // of the tokens
};

Tokenizer::Tokenizer(Vocabulary vocabulary) {
  const std::string source = vocabulary.source;
  try {
    vocabulary.validate();
    implementation_ = std::make_unique<Implementation>(std::move(vocabulary));
  } catch (const Error& error) {
    fail("{}: {}", source, error.what());
  }
}

Tokenizer::~Tokenizer() = default;
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;

std::vector<TokenId> Tokenizer::encode(std::string_view text, ControlTokens controls) const {
  const TextRange plain{0, controls == ControlTokens::kAsText ? text.size() : 0};
  return Implementation::Encoding(*implementation_, {&plain, 1}, &Implementation::is_control)
      .run(text);
}

std::vector<TokenId> Tokenizer::encode(std::string_view text,
                                       std::span<const TextRange> plain) const {
  return Implementation::Encoding(*implementation_, plain, &Implementation::is_markup).run(text);
}

std::vector<TokenId> Tokenizer::with_boundary_tokens(std::vector<TokenId> tokens) const {
  const Vocabulary& vocabulary = implementation_->vocabulary;
  tokens.insert(tokens.begin(), vocabulary.prompt_prefix.begin(), vocabulary.prompt_prefix.end());
  tokens.insert(tokens.end(), vocabulary.prompt_suffix.begin(), vocabulary.prompt_suffix.end());
  return tokens;
}

std::string Tokenizer::decode(std::span<const TokenId> tokens) const {
  const SpacePrefix prefix = implementation_->vocabulary.space_prefix;
  const bool every_fragment = prefix != SpacePrefix::kNone && prefix != SpacePrefix::kTextIfMissing;
  bool prefixed = prefix != SpacePrefix::kNone;
  std::string text;
  for (const TokenId token : tokens) {
    const bool special = implementation_->is_special(token);
    std::string_view bytes = piece(token);
    if (prefixed && !special && bytes.starts_with(' ')) bytes.remove_prefix(1);
    text += bytes;
    prefixed = special && every_fragment;
  }
  return text;
}

std::string_view Tokenizer::piece(TokenId token) const {
  return implementation_->has(token) ? implementation_->pieces[token] : std::string_view();
}

std::string_view Tokenizer::spelling(TokenId token) const {
  return implementation_->has(token) ? implementation_->vocabulary.tokens[token]
                                     : std::string_view();
}

bool Tokenizer::is_control(TokenId token) const {
  return implementation_->is_control(token);
}

bool Tokenizer::is_markup(TokenId token) const {
  return implementation_->is_markup(token);
}

std::optional<TokenId> Tokenizer::find_special(std::string_view text) const {
  const auto found = implementation_->specials.find(text);
  return found != implementation_->specials.end() ? std::optional(found->second) : std::nullopt;
}

int64_t Tokenizer::size() const {
  return implementation_->vocabulary.size();
}

}  // namespace tacit
