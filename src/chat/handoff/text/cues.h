#pragma once

#include <cstdint>
#include <string_view>

#include "base/function_ref.h"

// Phrases that hint at what a sentence is for. They only rank and place what is quoted, so a
// language that is not listed loses some of the order, and none of its words.
namespace tacit::handoff {

enum class Cue : uint8_t {
  kRule,        // never, must
  kIdiom,       // never mind: what sounds like a rule, and is none
  kWish,        // please, should
  kCorrection,  // I was wrong
  kChange,      // actually, instead
  kNot,         // before a value that is being replaced
  kDecision,    // we will go with; the cause is
  kGuess,       // probably
  kOpen,        // still to do
  kCourtesy,    // thanks, ok
  kSmallTalk,   // weather
  kError,
  kRefusal,  // an error that no file's contents are likely to be: permission denied
  kWarning,
  kSuccess,
  kExitCode,  // which a number follows
  kExit,      // the same, unless it is a script's command
  kHttpStatus,
  kReading,  // in the name of a tool or a program
  kWriting,
};

// Gives every phrase that is found, as it stands in `text`.
void for_each_cue(std::string_view text, FunctionRef<void(Cue, std::string_view)> visit);

class Cues {
 public:
  explicit Cues(std::string_view text);

  bool has(Cue cue) const { return (bits_ >> static_cast<int>(cue) & 1) != 0; }

 private:
  uint32_t bits_ = 0;
};

}  // namespace tacit::handoff
