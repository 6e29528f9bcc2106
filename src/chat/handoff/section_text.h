#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/utf8_decoder.h"
#include "grammar/spec.h"

// A section is a list. The engine writes its first "-", and the model the rest.
namespace tacit::handoff {

// What the model may write: items with no control characters and nothing that reads as a heading.
// It ends the list with its turn, with a blank line, or by starting the next heading.
GrammarSpec prose_grammar();

// Likewise, but each item is one of `paths`.
GrammarSpec paths_grammar(std::span<const std::string> paths);

// Turns what a model writes under one of those grammars into a section's text, piece by piece.
class SectionText {
 public:
  // With `whole_items`, an item that is cut short is left out rather than marked.
  explicit SectionText(bool whole_items = false) : whole_items_(whole_items) {}

  // Each returns the text that can now be shown. It does not end with a line break.
  std::string push(std::string_view bytes);
  std::string finish(bool cut_short);

  // The list has ended, or has begun to repeat itself.
  bool ended() const { return ended_; }
  bool between_items() const { return line_.empty(); }

 private:
  std::string end_line();
  std::string show_line();
  bool may_be_repeat() const;

  bool whole_items_;
  Utf8Decoder decoder_;
  std::vector<std::string> items_;
  std::string line_ = "-";
  size_t shown_ = 0;  // bytes of line_
  bool ended_ = false;
};

}  // namespace tacit::handoff
