#include "chat/parser/nested_markup.h"

#include <map>

#include "chat/parser/call_header.h"
#include "chat/white_space.h"

namespace tacit {
namespace {

class NestedMarkup {
 public:
  NestedMarkup(std::span<const LexemeLog::Run> runs, const CallSyntax& syntax)
      : runs_(runs),
        ends_at_angle_(syntax.markers.open_value.empty()),
        padded_(syntax.padded_values) {}

  // The closing tag that is left over when those within the value are paired.
  std::optional<size_t> balanced_end() const {
    size_t depth = 0;
    for (size_t i = 0; i < runs_.size(); ++i) {
      if (key_at(i)) ++depth;
      if (runs_[i].marker != Marker::kCloseValue) continue;
      if (depth == 0 && may_close_at(i)) return i;
      if (depth > 0) --depth;
    }
    return std::nullopt;
  }

  // The first closing tag or argument that the call can go on from.
  std::optional<size_t> first_end(FunctionRef<bool(std::string_view, bool)> is_new_key) const {
    std::map<std::string_view, size_t> last_places;  // of keys, within this call
    for (size_t i = 0; i < runs_.size() && runs_[i].marker != Marker::kCloseCall; ++i) {
      if (const auto key = key_at(i)) last_places[*key] = i;
    }
    for (size_t i = 0; i < runs_.size(); ++i) {
      if (runs_[i].marker == Marker::kCloseValue && may_close_at(i)) return i;
      const std::optional<std::string_view> key = key_at(i);
      if (!key || last_places[*key] != i || is_mention(i)) continue;
      if (is_new_key(*key, runs_[i].by_id)) return i;
    }
    return std::nullopt;
  }

 private:
  // The key, if a whole tag starts there.
  std::optional<std::string_view> key_at(size_t i) const {
    if (runs_[i].marker != Marker::kOpenKey || i + 1 == runs_.size() ||
        runs_[i + 1].marker != Marker::kNone) {
      return std::nullopt;
    }
    const std::string_view text = runs_[i + 1].text;
    if (ends_at_angle_) {
      const size_t angle = text.find('>');
      if (angle == std::string_view::npos) return std::nullopt;
      return name_in_tag(text.substr(0, angle));
    }
    size_t next = i + 2;
    if (next < runs_.size() && runs_[next].marker == Marker::kCloseKey) ++next;
    if (next < runs_.size() && is_blank(runs_[next].text)) ++next;
    if (next == runs_.size() || runs_[next].marker != Marker::kOpenValue) return std::nullopt;
    return name_in_tag(text);
  }

  // A value of its own would have a line break on both sides, or on neither.
  bool is_mention(size_t i) const {
    const std::string_view text = runs_[i + 1].text;
    return padded_ && text.ends_with('\n') && !text.substr(text.find('>') + 1).starts_with('\n');
  }

  bool may_close_at(size_t i) const {
    ++i;
    if (i < runs_.size() && is_blank(runs_[i].text)) ++i;
    return i == runs_.size() || runs_[i].marker == Marker::kOpenKey || bounds_call(runs_[i].marker);
  }

  std::span<const LexemeLog::Run> runs_;
  bool ends_at_angle_;
  bool padded_;
};

}  // namespace

std::optional<size_t> end_of_value(std::span<const LexemeLog::Run> rest, const CallSyntax& syntax,
                                   FunctionRef<bool(std::string_view, bool)> is_new_key,
                                   bool cut_short) {
  const NestedMarkup markup(rest, syntax);
  const std::optional<size_t> end = markup.balanced_end();
  // The tag that would have balanced it may be among what was cut off.
  return end || cut_short ? end : markup.first_end(is_new_key);
}

}  // namespace tacit
