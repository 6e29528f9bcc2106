#include "chat/handoff/text/words.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <optional>
#include <unordered_set>

#include "tokenizer/unicode.h"

namespace tacit::handoff {
namespace {

constexpr size_t kShortestTopic = 3;  // characters
constexpr size_t kStemCharacters = 5;

constexpr std::string_view kFunctionWords =
    "the and for are was were but not you your our its has had have that this these those with "
    "from into then than they them their there here what when where which who how why will would "
    "can could should may might been being also just about any all some more very does did don "
    "doesn didn isn let get got now one out too please yes okay she her his him "
    "der die das den dem des und ist sind ein eine einen nicht mit von auf für wir ich sie auch "
    "aber wird noch bitte les une est sont pas pour que qui dans avec sur nous vous mais par "
    "los las una del por para con como pero más não uma com che non per della het een van niet "
    "это что как для или при все его она они так уже";

enum class Glyph : uint8_t { kOther, kLetter, kCapital, kDigit, kUnspaced };

// Korean has spaces, but its particles join the words before them.
bool is_unspaced(int32_t code) {
  return (code >= 0x0e00 && code < 0x10a0) || (code >= 0x1780 && code < 0x1800) ||
         (code >= 0x3005 && code < 0xd7b0) || (code >= 0xf900 && code < 0xfb00) || code >= 0x20000;
}

bool is_hiragana(int32_t code) {
  return code >= 0x3040 && code < 0x30a0;
}

Glyph glyph_of(int32_t code) {
  if (code < 0) return Glyph::kOther;
  const utf8proc_category_t category = utf8proc_category(code);
  if (category == UTF8PROC_CATEGORY_ND) return Glyph::kDigit;
  if (category < UTF8PROC_CATEGORY_LU || category > UTF8PROC_CATEGORY_MC) return Glyph::kOther;
  if (is_unspaced(code)) return Glyph::kUnspaced;
  return category == UTF8PROC_CATEGORY_LU ? Glyph::kCapital : Glyph::kLetter;
}

// Every text is scanned many times, and most of nearly every one is ASCII.
constexpr std::array<Glyph, 0x80> kAsciiGlyphs = [] {
  std::array<Glyph, 0x80> glyphs{};
  std::fill_n(&glyphs['0'], 10, Glyph::kDigit);
  std::fill_n(&glyphs['A'], 26, Glyph::kCapital);
  std::fill_n(&glyphs['a'], 26, Glyph::kLetter);
  return glyphs;
}();

struct Symbol {
  Glyph glyph;
  int32_t code;
  size_t size;  // bytes
};

inline Symbol first_symbol(std::string_view text) {
  const auto byte = static_cast<uint8_t>(text[0]);
  if (byte < kAsciiGlyphs.size()) return {kAsciiGlyphs[byte], byte, 1};
  const Character character = first_character(text);
  return {glyph_of(character.code), character.code, character.size};
}

bool is_spelled(Glyph glyph) {
  return glyph != Glyph::kOther && glyph != Glyph::kUnspaced;
}

// In bytes, of the letters and digits with which `text` starts.
size_t spelled_size(std::string_view text) {
  size_t size = 0;
  while (size < text.size()) {
    const Symbol symbol = first_symbol(text.substr(size));
    if (!is_spelled(symbol.glyph)) break;
    size += symbol.size;
  }
  return size;
}

bool is_function_word(std::string_view word) {
  static const std::unordered_set<Key> keys = [] {
    std::unordered_set<Key> all;
    for_each_word(kFunctionWords, [&](std::string_view listed) { all.insert(key_of(listed)); });
    return all;
  }();
  return keys.contains(key_of(word));
}

std::optional<std::string_view> stem_of(std::string_view word) {
  size_t size = 0;
  size_t characters = 0;
  for (; size < word.size() && characters < kStemCharacters; ++characters) {
    size += first_character(word.substr(size)).size;
  }
  if (characters < kShortestTopic || is_digit(word[0]) || is_function_word(word)) return {};
  const bool may_be_plural = size == word.size() && size > kShortestTopic && word.back() == 's';
  return word.substr(0, may_be_plural ? size - 1 : size);
}

bool is_between_digits(std::string_view text, size_t at) {
  return at > 0 && at + 1 < text.size() && is_digit(text[at - 1]) && is_digit(text[at + 1]);
}

size_t term_size(std::string_view text) {
  size_t size = spelled_size(text);
  while (size < text.size() &&
         (is_joiner(text[size]) || (text[size] == ',' && is_between_digits(text, size)))) {
    size += 1 + spelled_size(text.substr(size + 1));
  }
  return size;
}

std::string_view without_punctuation(std::string_view term) {
  while (!term.empty() && is_joiner(term.back()) && term.back() != '_') term.remove_suffix(1);
  if (term.starts_with("...") || term.starts_with("---") || term.starts_with(':') ||
      (term.starts_with('-') && !term.starts_with("--"))) {
    term.remove_prefix(std::min(term.find_first_not_of(".-:"), term.size()));
  }
  return std::ranges::all_of(term, is_joiner) ? "" : term;
}

Term::Shape shape_of(std::string_view term, bool starts_sentence) {
  using enum Term::Shape;
  const Glyph first = first_symbol(term).glyph;
  if (first == Glyph::kDigit || (term.size() > 1 && term[0] == 'v' && is_digit(term[1]))) {
    return kNumber;
  }
  if (std::ranges::any_of(term, [](char c) { return c == '/' || c == '\\'; })) return kPath;
  const bool is_abbreviation =
      term.size() == 3 && term[1] == '.' && term[2] != 'c' && term[2] != 'h';
  const bool is_joined = std::ranges::any_of(
      term, [](char c) { return c == '_' || c == '.' || c == ':' || c == '@'; });
  if (term.starts_with("--") || (is_joined && !is_abbreviation)) return kIdentifier;
  size_t capitals = 0;
  Glyph before = Glyph::kOther;
  for (std::string_view rest = term; !rest.empty();) {
    const auto [glyph, code, size] = first_symbol(rest);
    if (glyph == Glyph::kDigit || (glyph == Glyph::kCapital && before == Glyph::kLetter)) {
      return kIdentifier;
    }
    capitals += glyph == Glyph::kCapital ? 1 : 0;
    before = glyph;
    rest.remove_prefix(size);
  }
  const bool is_name = capitals > (starts_sentence ? 1 : 0) && term.size() > 1;
  return is_name || term.find('-') != std::string_view::npos ? kName : kWord;
}

}  // namespace

Key key_of(std::string_view text) {
  Key key = 0xcbf29ce484222325;
  for (size_t at = 0; at < text.size();) {
    const Symbol symbol = first_symbol(text.substr(at));
    if (text[at] != ',' || !is_between_digits(text, at)) {
      const int32_t lower = symbol.size > 1                   ? utf8proc_tolower(symbol.code)
                            : symbol.glyph == Glyph::kCapital ? symbol.code - 'A' + 'a'
                                                              : symbol.code;
      key = (key ^ static_cast<uint32_t>(lower)) * 0x9e3779b97f4a7c15;
      key ^= key >> 29;
    }
    at += symbol.size;
  }
  return key;
}

void for_each_word(std::string_view text, FunctionRef<void(std::string_view)> visit) {
  for (std::string_view word; !(word = first_word(text)).empty(); text = {word.end(), text.end()}) {
    visit(word);
  }
}

std::string_view first_word(std::string_view text) {
  while (!text.empty()) {
    const Symbol first = first_symbol(text);
    const std::string_view rest = text.substr(first.size);
    if (first.glyph != Glyph::kOther) {
      return text.substr(0, first.size + (is_spelled(first.glyph) ? spelled_size(rest) : 0));
    }
    text = rest;
  }
  return {};
}

std::string_view last_word(std::string_view text) {
  std::string_view last;
  for_each_word(text, [&](std::string_view word) { last = word; });
  return last;
}

std::vector<Key> topics_of(std::string_view text) {
  std::vector<Key> topics;
  std::string_view before;  // a character that can begin a pair
  for_each_word(text, [&](std::string_view word) {
    const int32_t code = first_character(word).code;
    if (!is_unspaced(code)) {
      if (const auto stem = stem_of(word)) topics.push_back(key_of(*stem));
    } else if (!is_hiragana(code)) {  // which mostly spells endings and particles
      if (!before.empty() && before.end() == word.begin()) {
        topics.push_back(key_of({before.begin(), word.end()}));
      }
      before = word;
    }
  });
  std::ranges::sort(topics);
  topics.erase(std::unique(topics.begin(), topics.end()), topics.end());
  return topics;
}

size_t count_shared(std::span<const Key> some, std::span<const Key> others) {
  return std::ranges::count_if(some,
                               [&](Key key) { return std::ranges::binary_search(others, key); });
}

void for_each_term(std::string_view text, FunctionRef<void(const Term&)> visit) {
  bool starts_sentence = true;
  for (size_t at = 0; at < text.size();) {
    const size_t size = term_size(text.substr(at));
    if (size == 0) {
      const char mark = text[at];
      const Symbol symbol = first_symbol(text.substr(at));
      if (mark == '!' || mark == '?' || mark == '\n' || mark == '|') starts_sentence = true;
      if (symbol.glyph == Glyph::kUnspaced) starts_sentence = false;
      at += symbol.size;
      continue;
    }
    const bool is_code = at > 0 && text[at - 1] == '`' && text.substr(at + size).starts_with('`');
    if (const std::string_view term = without_punctuation(text.substr(at, size)); !term.empty()) {
      const Term::Shape shape = shape_of(term, starts_sentence);
      visit({term, is_code ? std::max(shape, Term::Shape::kName) : shape});
    }
    at += size;
    starts_sentence = text[at - 1] == '.' || text[at - 1] == ':' || text[at - 1] == '-';
  }
}

std::vector<Term> values_of(std::string_view text) {
  std::vector<Term> values;
  for_each_term(text, [&](const Term& term) {
    if (term.is_value()) values.push_back(term);
  });
  return values;
}

std::vector<Term> values_and_names_of(std::string_view text) {
  std::vector<Term> terms;
  for_each_term(text, [&](const Term& term) {
    if (term.shape != Term::Shape::kWord) terms.push_back(term);
  });
  return terms;
}

bool has_capitals(std::string_view text) {
  bool has_any = false;
  for_each_word(text, [&](std::string_view word) {
    has_any = has_any || first_symbol(word).glyph == Glyph::kCapital;
  });
  return has_any;
}

std::vector<std::string_view> numbers_in(std::string_view term) {
  std::vector<std::string_view> numbers;
  for (size_t at = 0; at < term.size(); ++at) {
    const size_t start = at;
    while (at < term.size() && (is_digit(term[at]) || ((term[at] == '.' || term[at] == ',') &&
                                                       is_between_digits(term, at)))) {
      ++at;
    }
    if (at > start) numbers.push_back(term.substr(start, at - start));
  }
  return numbers;
}

}  // namespace tacit::handoff
