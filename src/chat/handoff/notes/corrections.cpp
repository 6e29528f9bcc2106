#include "chat/handoff/notes/corrections.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/work_limit.h"

namespace tacit::handoff {
namespace {

constexpr std::string_view kAnnotation = " (see the correction: ";
constexpr size_t kShortestDistinctValue = 3;  // bytes
constexpr size_t kNeighbourhood = 32;         // bytes
constexpr size_t kMostComparedValues = 48;
constexpr int kMostReplacementsInARow = 8;

// Of the likes of "a-99" for "node-07".
Key pattern_of(std::string_view value) {
  std::string pattern;
  for (const char c : value) {
    const char kind = is_digit(c) ? '9' : is_joiner(c) || c == ',' ? c : 'a';
    if (kind != 'a' || !pattern.ends_with('a')) pattern += kind;
  }
  return std::hash<std::string>()(pattern);
}

std::vector<PlacedValue> placed_values(std::string_view text) {
  count_work(std::ssize(text));
  std::vector<PlacedValue> values;
  for (const Term& term : values_and_names_of(text)) {
    const size_t start = term.text.begin() - text.begin();
    const size_t reach = std::min(start, kNeighbourhood);
    const std::string_view before = last_word(text.substr(start - reach, reach));
    const std::string_view after =
        first_word(text.substr(start + term.text.size(), kNeighbourhood));
    values.push_back({.term = term,
                      .key = key_of(term.text),
                      .pattern = pattern_of(term.text),
                      .before = before.empty() ? 0 : key_of(before),
                      .after = after.empty() ? 0 : key_of(after),
                      .surroundings = text.substr(start - reach,
                                                  reach + term.text.size() + kNeighbourhood / 2)});
  }
  return values;
}

bool has_value(const std::vector<PlacedValue>& values, Key key) {
  return std::ranges::count(values, key, &PlacedValue::key) > 0;
}

// The one of `values` that is most like `fresh`, if one is.
const PlacedValue* replaced_by(const PlacedValue& fresh, const std::vector<PlacedValue>& values,
                               const std::vector<PlacedValue>& restated) {
  const PlacedValue* best = nullptr;
  int best_likeness = 0;
  for (const PlacedValue& old : values) {
    if (old.term.shape != fresh.term.shape || (best != nullptr && best->key == old.key)) continue;
    int likeness = old.pattern == fresh.pattern ? 2 : 0;
    likeness += old.after != 0 && old.after == fresh.after ? 3 : 0;
    likeness += old.before != 0 && old.before == fresh.before ? 1 : 0;
    // One name is like any other, unless it stands in the same place.
    if (!old.term.is_value() && (old.before == 0 || old.before != fresh.before)) continue;
    likeness += likeness > 0 && has_value(restated, old.key) ? 1 : 0;
    if (likeness >= best_likeness) best = likeness > best_likeness ? &old : nullptr;
    best_likeness = std::max(best_likeness, likeness);
  }
  return best_likeness >= 2 ? best : nullptr;
}

}  // namespace

ScannedText::ScannedText(std::string text)
    : text_(std::move(text)), values_(placed_values(text_)) {}

bool gives_another_number(const ScannedText& earlier, const ScannedText& later) {
  const std::vector<PlacedValue>& old_values = earlier.values();
  const std::vector<PlacedValue>& new_values = later.values();
  if (old_values.size() + new_values.size() > kMostComparedValues) return false;
  return std::ranges::any_of(new_values, [&](const PlacedValue& fresh) {
    if (fresh.term.shape != Term::Shape::kNumber || has_value(old_values, fresh.key)) return false;
    const PlacedValue* old = replaced_by(fresh, old_values, new_values);
    return old != nullptr &&
           count_shared(topics_of(old->surroundings), topics_of(fresh.surroundings)) > 0;
  });
}

void Corrections::add(const ScannedText& earlier, const ScannedText& later, size_t message) {
  std::vector<PlacedValue> old_values = earlier.values();
  std::erase_if(old_values,
                [&](const PlacedValue& old) { return replacements_.contains(old.key); });
  const std::vector<PlacedValue>& new_values = later.values();
  if (old_values.size() + new_values.size() > kMostComparedValues) return;
  for (const PlacedValue& fresh : new_values) {
    if (has_value(old_values, fresh.key)) continue;
    const PlacedValue* old = replaced_by(fresh, old_values, new_values);
    if (old == nullptr || replacements_.contains(old->key)) continue;
    replacements_.erase(fresh.key);
    const bool is_distinct = old->term.text.size() >= kShortestDistinctValue;
    replacements_[old->key] = {std::string(fresh.term.text), message, is_distinct ? 0 : old->after};
  }
}

void Corrections::annotate(std::string& line, size_t message) const {
  if (replacements_.empty()) return;
  const std::vector<PlacedValue> values = placed_values(line);
  std::string annotations;
  for (const PlacedValue& value : values) {
    // It may be the end of a longer one, as a port is of an address.
    const std::string_view end = value.term.text.substr(value.term.text.rfind(':') + 1);
    auto found = replacements_.find(value.key);
    if (found == replacements_.end())
      found = replacements_.find(key_of(end.substr(0, end.find('/'))));
    if (found == replacements_.end() || found->second.message < message) continue;
    if (found->second.unit != 0 && found->second.unit != value.after) continue;
    for (int step = 0; step < kMostReplacementsInARow; ++step) {
      const auto next = replacements_.find(key_of(found->second.value));
      if (next != replacements_.end()) found = next;
    }
    const std::string annotation = fmt::format("{}{})", kAnnotation, found->second.value);
    if (!has_value(values, key_of(found->second.value)) &&
        annotations.find(annotation) == std::string::npos) {
      annotations += annotation;
    }
  }
  line += annotations;
}

std::string_view Corrections::without_annotations(std::string_view line) {
  return line.substr(0, line.find(kAnnotation));
}

}  // namespace tacit::handoff
