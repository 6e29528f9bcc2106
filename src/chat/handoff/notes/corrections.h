#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "chat/handoff/text/words.h"

namespace tacit::handoff {

// A value or a name, with what it is compared by.
struct PlacedValue {
  Term term;
  Key key = 0;
  Key pattern = 0;  // the same for "node-07" and "host-12"
  Key before = 0;   // the words on its two sides
  Key after = 0;
  std::string_view surroundings;
};

// A text that is scanned once, and then compared with many others.
class ScannedText {
 public:
  explicit ScannedText(std::string text);
  ScannedText(const ScannedText&) = delete;
  ScannedText& operator=(const ScannedText&) = delete;

  const std::string& text() const { return text_; }
  const std::vector<PlacedValue>& values() const { return values_; }

 private:
  std::string text_;
  std::vector<PlacedValue> values_;  // which point into the text
};

// The values that a conversation has replaced with others.
class Corrections {
 public:
  // Learns which values of `earlier` those in `later` replace, where that is plain. `message` is
  // the index of the later one's.
  void add(const ScannedText& earlier, const ScannedText& later, size_t message);

  // If `line` gives a value that was replaced since `message`, and not the new one, adds that.
  void annotate(std::string& line, size_t message = 0) const;

  static std::string_view without_annotations(std::string_view line);

 private:
  struct Replacement {
    std::string value;
    size_t message = 0;
    Key unit = 0;  // what follows the old value, if that is too short to be known by itself
  };

  std::unordered_map<Key, Replacement> replacements_;
};

// Whether `later` has another number for what seems to be the same thing: "9 nodes" for "12 nodes".
bool gives_another_number(const ScannedText& earlier, const ScannedText& later);

}  // namespace tacit::handoff
