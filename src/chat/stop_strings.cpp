#include "chat/stop_strings.h"

#include <algorithm>
#include <utility>

namespace tacit {

StopStrings::Pattern::Pattern(std::string stop) : text(std::move(stop)), borders(text.size() + 1) {
  for (size_t n = 2; n <= text.size(); ++n) borders[n] = after(borders[n - 1], text[n - 1]);
}

size_t StopStrings::Pattern::after(size_t length, char next) const {
  while (length > 0 && text[length] != next) length = borders[length];
  return text[length] == next ? length + 1 : 0;
}

StopStrings::StopStrings(std::span<const std::string> strings, bool keeps_match)
    : keeps_match_(keeps_match) {
  for (const std::string& stop : strings) {
    if (!stop.empty()) patterns_.emplace_back(stop);
  }
}

std::string StopStrings::push(std::string_view text, bool may_stop) {
  if (match_) return {};
  for (const char next : text) {
    held_ += next;
    for (Pattern& pattern : patterns_) {
      pattern.progress = pattern.after(pattern.progress, next);
      if (pattern.progress < pattern.text.size()) continue;
      if (may_stop && (!match_ || match_->size() < pattern.progress)) match_ = pattern.text;
      pattern.progress = pattern.borders.back();
    }
    if (match_) {
      if (!keeps_match_) held_.resize(held_.size() - match_->size());
      return finish();
    }
  }
  size_t undecided = 0;
  for (const Pattern& pattern : patterns_) undecided = std::max(undecided, pattern.progress);
  std::string released = held_.substr(0, held_.size() - undecided);
  held_.erase(0, released.size());
  return released;
}

std::string StopStrings::finish() {
  for (Pattern& pattern : patterns_) pattern.progress = 0;
  return std::exchange(held_, {});
}

}  // namespace tacit
