#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "chat/handoff/notes/corrections.h"
#include "chat/handoff/notes/note.h"
#include "chat/handoff/text/words.h"

namespace tacit::handoff {

// What the user and the assistant said, in their own words. A statement and those that correct it
// are one note, so neither is ever kept without the other.
class Statements {
 public:
  explicit Statements(Corrections& corrections) : corrections_(corrections) {}

  // `message` is an index that never falls. `is_open`: no reply has dealt with it yet.
  void add_user(std::string_view prose, size_t message, bool is_open);
  void add_reply(std::string_view prose, size_t message, bool is_last);

  // A note of an earlier handoff, labelled as the user's or the assistant's.
  void carry(const Note& note, bool is_last, bool is_open);

  // Of a message that went with an earlier handoff. It is no newer than that handoff's notes.
  void add_quote(std::string passage, size_t message);

  std::vector<Note> take();

 private:
  struct Thread {
    std::string text() const;

    Note note;  // without its text
    std::vector<std::string> parts;
  };

  const ScannedText& scanned(size_t thread);
  size_t add(Note note, std::optional<size_t> corrected = {});
  void enter(const Note& note, size_t thread);
  std::vector<std::pair<double, size_t>> related_to(const Note& note, Note::Label speaker) const;
  std::optional<size_t> find_corrected(const Note& note, const ScannedText& text,
                                       Note::Label speaker, bool says_so);
  bool add_answer(std::string_view prose, size_t message);

  Corrections& corrections_;
  std::vector<Thread> threads_;
  std::unordered_map<Key, size_t> by_text_;
  std::unordered_map<Key, std::vector<size_t>> by_subject_;  // the latest few of each
  std::unordered_map<size_t, ScannedText> scanned_;  // the threads that were compared lately
  std::string question_;                             // with which the last reply ended
  bool has_goal_ = false;
};

}  // namespace tacit::handoff
