#include "grammar/distinct_items.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "tokenizer/tokenizer.h"

namespace tacit::grammar {
namespace {

// A mask looks this far for a way not to repeat an item, and then assumes that there is one.
constexpr int kLookaheadPlaces = 2000;
constexpr int kLookaheadBytes = 200;
constexpr int64_t kLookaheadSteps = 200'000;
constexpr size_t kLookaheadItems = 256;
// Those that close come first, since they settle the question soonest.
constexpr std::string_view kBytesOutsideStrings = "]}\"[{:123456789aeflnrstuE+-.0,";

bool is_json_space(char byte) {
  return byte == ' ' || byte == '\n' || byte == '\t';
}

// The same for equal values: members are sorted, escapes are undone, and 1.0 is 1.
std::string normal_form(std::string_view item) {
  if (item.starts_with('"') && item.find('\\') == std::string_view::npos) return std::string(item);
  using Value = nlohmann::json;
  constexpr int kDeepest = 200;
  bool too_deep = false;
  const auto normalise = [&](int depth, Value::parse_event_t, Value& value) {
    const double number = value.is_number_float() ? value.get<double>() : 0.5;
    if (std::abs(number) < 0x1p63 && number == std::floor(number)) {
      value = static_cast<int64_t>(number);
    }
    too_deep = too_deep || depth > kDeepest;
    return !too_deep;
  };
  const Value value = Value::parse(item, normalise, /*allow_exceptions=*/false);
  return value.is_discarded() || too_deep ? std::string(item) : value.dump();
}

}  // namespace

// A chain whose links at least double in size, so that adding an item copies few.
struct DistinctItems::Items {
  std::set<std::string, std::less<>> spellings;  // as written, and in normal form
  std::shared_ptr<const Items> earlier;
};

class DistinctItems::Lookahead {
 public:
  explicit Lookahead(StateTable& table)
      : table_(table), last_step_(table.steps() + kLookaheadSteps) {}

  bool allows(DistinctItems items, StateId state, std::string_view bytes, int depth = 0) {
    for (const char byte : bytes) {
      state = table_.after_byte(state, byte);
      if (!items.read(byte, table_.opens_set(state))) return false;
    }
    return can_differ(items, state, depth);
  }

 private:
  bool can_differ(const DistinctItems& items, StateId state, int depth) {
    if (!items.active() || (items.between_items_ && items.sets_.size() == 1)) return true;
    // "1." and "1.0" may yet be the item 1, whose text they do not start.
    const bool padded =
        !items.in_string_ && (items.text_.ends_with('.') || items.text_.ends_with('0'));
    if (!padded && items.repeating_ends(1).empty()) return true;
    if (depth == kLookaheadBytes || table_.steps() > last_step_) return true;
    const auto [entry, is_new] =
        verdicts_.try_emplace({state, items.text_, items.sets_.back().latest}, true);
    if (!is_new || std::ssize(verdicts_) > kLookaheadPlaces) return entry->second;
    const int choices = items.in_string_ ? 256 : std::ssize(kBytesOutsideStrings);
    for (int index = 0; index < choices; ++index) {
      const char byte =
          items.in_string_ ? static_cast<char>('!' + index) : kBytesOutsideStrings[index];
      if (table_.after_byte(state, byte) == StateTable::kDead) continue;
      if (allows(items, state, {&byte, 1}, depth + 1)) return true;
    }
    return entry->second = false;
  }

  StateTable& table_;
  int64_t last_step_;
  std::map<std::tuple<StateId, std::string, std::vector<std::string>>, bool> verdicts_;
};

bool DistinctItems::read(char byte, bool opens_set) {
  if (!active() && !opens_set) return true;
  if (!in_string_) return read_outside_string(byte, opens_set);
  text_ += byte;
  in_string_ = escaped_ || byte != '"';
  escaped_ = !escaped_ && byte == '\\';
  return in_string_ || depth_ != sets_.back().depth || end_item();
}

bool DistinctItems::read_outside_string(char byte, bool opens_set) {
  const bool closes = byte == ']' || byte == '}';
  const bool in_set = active() && depth_ == sets_.back().depth;
  bool distinct = true;
  if (in_set && (closes || byte == ',' || is_json_space(byte))) distinct = end_item();
  if (is_json_space(byte)) return distinct;

  between_items_ = false;
  text_ += byte;
  in_string_ = byte == '"';
  if (byte == '[' || byte == '{') ++depth_;
  if (opens_set) sets_.push_back({.depth = depth_, .start = text_.size()});
  if (in_set && byte == ',') {
    if (sets_.size() == 1) text_.clear();
    sets_.back().start = text_.size();
  }
  if (!closes) return distinct;
  if (in_set) sets_.pop_back();
  --depth_;
  if (!active()) *this = {};
  return (!active() || depth_ != sets_.back().depth || end_item()) && distinct;
}

bool DistinctItems::end_item() {
  Set& set = sets_.back();
  if (set.start == text_.size()) return true;
  std::string item = text_.substr(std::exchange(set.start, text_.size()));
  between_items_ = true;
  std::string normal = normal_form(item);
  bool distinct = std::ranges::count(set.latest, normal) == 0;
  for (const Items* link = set.items.get(); link != nullptr; link = link->earlier.get()) {
    distinct = distinct && !link->spellings.contains(normal);
  }
  if (normal != item) set.latest.push_back(std::move(item));
  set.latest.push_back(std::move(normal));
  return distinct;
}

void DistinctItems::settle() {
  for (Set& set : sets_) {
    if (set.latest.empty()) continue;
    Items link{{set.latest.begin(), set.latest.end()}, set.items};
    while (link.earlier && link.earlier->spellings.size() < 2 * link.spellings.size()) {
      link.spellings.insert(link.earlier->spellings.begin(), link.earlier->spellings.end());
      link.earlier = link.earlier->earlier;
    }
    set.items = std::make_shared<Items>(std::move(link));
    set.latest.clear();
  }
}

std::vector<std::string_view> DistinctItems::repeating_ends(size_t most) const {
  std::vector<std::string_view> ends;
  for (const Set& set : sets_) {
    const std::string_view current = std::string_view(text_).substr(set.start);
    const auto add = [&](std::string_view item) {
      const bool repeats = ends.size() < most && item.starts_with(current);
      if (repeats) ends.push_back(item.substr(current.size()));
      return repeats;
    };
    for (const std::string& item : set.latest) add(item);
    for (const Items* link = set.items.get(); link != nullptr; link = link->earlier.get()) {
      auto item = link->spellings.lower_bound(current);
      while (item != link->spellings.end() && add(*item)) ++item;
    }
  }
  return ends;
}

bool DistinctItems::allows(std::string_view bytes, StateTable& table, StateId state) const {
  return Lookahead(table).allows(*this, state, bytes);
}

void DistinctItems::narrow(TokenMask& mask, const TokenIndex& tokens, StateTable& table,
                           StateId state) const {
  Lookahead lookahead(table);
  const auto examine = [&](TokenId token) {
    if (!mask.allows(token) || tokens.is_special(token)) return;
    if (!lookahead.allows(*this, state, tokens.tokenizer().piece(token))) mask.forbid(token);
  };
  if (in_string_) {  // nearly every token is allowed, and few can matter
    for (const TokenId token : tokens.quote_tokens()) examine(token);
    for (const std::string_view end : repeating_ends(kLookaheadItems)) {
      for (const TokenId token : tokens.leading_tokens(end)) examine(token);
    }
    return;
  }
  for (size_t word = 0; word < mask.words().size(); ++word) {
    for (uint32_t bits = mask.words()[word]; bits != 0; bits &= bits - 1) {
      examine(static_cast<TokenId>(32 * word + std::countr_zero(bits)));
    }
  }
}

}  // namespace tacit::grammar
