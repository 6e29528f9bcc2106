#pragma once

#include <string>
#include <utility>
#include <vector>

namespace tacit {

// A stretch of a reply, or the latest piece of one. Its text is valid UTF-8.
struct Segment {
  enum class Kind { kReasoning, kText, kCall };

  bool continues(const Segment& previous) const { return kind == previous.kind && name.empty(); }

  Kind kind = Kind::kText;
  std::string text;  // of a call, its arguments

  // Of a call. Only its first piece has an id and a name, and neither is then empty. A call that is
  // cut short, or has two readings, never ends, and its arguments are not JSON.
  std::string id;
  std::string name;
  bool ends_call = false;
};

// Joins `next` to the last of `segments` if it continues that.
inline void append_segment(std::vector<Segment>& segments, Segment next) {
  if (segments.empty() || !next.continues(segments.back())) {
    segments.push_back(std::move(next));
    return;
  }
  segments.back().text += next.text;
  segments.back().ends_call = next.ends_call;
}

}  // namespace tacit
