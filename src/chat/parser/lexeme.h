#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"

namespace tacit {

enum class Marker {
  kNone,
  kOpenReasoning,
  kCloseReasoning,
  kOpenSection,
  kCloseSection,
  kOpenCall,
  kCloseCall,
  kOpenKey,
  kCloseKey,
  kOpenValue,
  kCloseValue,
};

// Whether a call cannot go on past `marker`.
inline bool bounds_call(Marker marker) {
  return marker == Marker::kCloseCall || marker == Marker::kCloseSection ||
         marker == Marker::kOpenCall || marker == Marker::kOpenSection;
}

// A marker with its spelling, or one byte of text, which lasts only for the call that gives it.
struct Lexeme {
  bool is(char c) const { return marker == Marker::kNone && text == std::string_view(&c, 1); }

  Marker marker = Marker::kNone;
  std::string_view text;
  bool by_id = false;  // it has a special token, which a text that spells it would not
};

// Lexemes that are kept to be read later.
class LexemeLog {
 public:
  // A marker, or all the text between two.
  struct Run {
    Marker marker;
    std::string text;
    bool by_id;
  };

  LexemeLog() = default;
  explicit LexemeLog(std::span<const Run> runs) : runs_(runs.begin(), runs.end()) {}

  void add(Lexeme lexeme) {
    if (lexeme.marker != Marker::kNone || empty() || runs_.back().marker != Marker::kNone) {
      runs_.push_back({lexeme.marker, {}, lexeme.by_id});
    }
    runs_.back().text += lexeme.text;
  }

  void replay(FunctionRef<void(Lexeme)> receive) const {
    for (const Run& run : runs_) {
      if (run.marker != Marker::kNone) {
        receive({run.marker, run.text, run.by_id});
        continue;
      }
      for (const char& byte : run.text) receive({.text = {&byte, 1}});
    }
  }

  std::string text() const {
    std::string joined;
    for (const Run& run : runs_) joined += run.text;
    return joined;
  }

  bool empty() const { return runs_.empty(); }
  std::span<const Run> runs() const { return runs_; }

 private:
  std::vector<Run> runs_;
};

}  // namespace tacit
