#include "chat/handoff/notes/record.h"

#include <algorithm>
#include <iterator>
#include <memory>
#include <ranges>
#include <utility>

#include "base/work_limit.h"
#include "chat/handoff/history.h"
#include "chat/handoff/notes/actions.h"
#include "chat/handoff/notes/earlier.h"
#include "chat/handoff/notes/output.h"
#include "chat/handoff/notes/statements.h"
#include "chat/handoff/text/cues.h"
#include "chat/handoff/text/passages.h"
#include "chat/handoff/text/paths.h"

namespace tacit::handoff {
namespace {

constexpr size_t kMostGuesses = 64;

bool is_of_call(Note::Label label) {
  using enum Note::Label;
  return label == kFailed || label == kRan || label == kStarted || label == kOutput ||
         label == kToDo;
}

// A message, with what is worked out once for both passes over it.
struct Reading {
  const Message& message;
  std::vector<Block> blocks;                      // of the user's or the assistant's words
  std::unique_ptr<const EarlierHandoff> handoff;  // if it stands for the history before it
  bool imitates_handoff = false;                  // a reply that looks like one, and is not marked
};

bool has_own_words(std::span<const Block> blocks) {
  return std::ranges::any_of(
      blocks, [](const Block& block) { return !block.is_wrapped && !is_empty_text(block.text); });
}

// At the start a user may paste one in any way. A file that a client attaches is never one.
bool brings_handoff(std::span<const Block> blocks, bool is_at_start) {
  std::string own;
  for (const Block& block : blocks) {
    if (!(is_at_start ? block.is_wrapped : block.is_pasted)) own.append(block.text).append("\n");
  }
  return looks_like_handoff(own);
}

// `is_at_start`: no reply has come before it. A later handoff that came as an answer has its
// history still before it. And once a tool has spoken, a reply that looks like a handoff may be one
// that the tool's text asked for.
Reading read_message(const Message& message, bool is_at_start) {
  count_work(std::ssize(message.content));
  Reading reading{message};
  bool stands_for_history = message.is_handoff;
  if (message.role == Role::kUser) {
    reading.blocks = blocks_of(message.content);
    stands_for_history = stands_for_history || brings_handoff(reading.blocks, is_at_start);
  } else if (message.role == Role::kAssistant && !message.is_handoff) {
    reading.imitates_handoff = looks_like_handoff(message.content);
    stands_for_history = reading.imitates_handoff && is_at_start;
    if (!reading.imitates_handoff) reading.blocks = blocks_of(message.content);
  }
  if (stands_for_history) {
    reading.handoff = std::make_unique<const EarlierHandoff>(read_handoff(message.content));
  }
  return reading;
}

class Recorder {
 public:
  explicit Recorder(std::span<const Message> messages) {
    for (const Message& message : messages) {
      if (message.role == Role::kSystem) record_.mentions.add(message.content, Mentions::kSystem);
    }
    const auto last =
        std::ranges::find_if(messages.rbegin(), messages.rend(), &Message::is_handoff);
    if (last != messages.rend()) messages = {std::prev(last.base()), messages.end()};
    bool is_at_start = true;
    for (size_t i = 0; i < messages.size(); ++i) {
      const Message& message = messages[i];
      const Reading& reading = readings_.emplace_back(read_message(message, is_at_start));
      if (message.role == Role::kUser && has_own_words(reading.blocks)) last_user_ = i;
      if (message.role != Role::kAssistant) continue;
      is_at_start = false;
      if (reading.imitates_handoff) continue;
      if (!is_empty_text(message.content)) last_reply_ = i;
      if (message.tool_calls.empty()) last_answer_ = i;
    }
  }

  Record take() {
    for (const Reading& reading : readings_) add_mentions(reading);
    record_.mentions.sort();
    for (size_t i = 0; i < readings_.size(); ++i) add_notes(i);

    std::vector<Note>& notes = record_.notes;
    std::ranges::move(statements_.take(), std::back_inserter(notes));
    std::ranges::move(actions_.take(), std::back_inserter(notes));
    for (Note& note : std::views::reverse(notes)) {
      if (note.section != kFiles) record_.corrections.annotate(note.text, note.message);
      const size_t mark = note.text.find(kUnverified);
      if (mark != std::string::npos && record_.guesses.size() < kMostGuesses) {
        record_.guesses.push_back(note.text.substr(0, mark));
      }
    }
    return std::move(record_);
  }

 private:
  // Whether what the user asked there is still being worked on.
  bool is_open(size_t index) const { return index >= last_user_ && index >= last_answer_; }

  void add_mentions(const Reading& reading) {
    if (reading.handoff) return add_mentions(*reading.handoff);
    const Message& message = reading.message;
    Mentions& mentions = record_.mentions;
    if (message.role == Role::kTool) {
      mentions.add(as_lines(message.content), Mentions::kTool);
    } else if (message.role == Role::kUser) {
      add_user_mentions(reading.blocks);
    } else if (message.role == Role::kAssistant && !reading.imitates_handoff) {
      mentions.add(message.content, Mentions::kAssistant);
    }
    for (const ToolCall& call : message.tool_calls) {
      mentions.add(arguments_as_text(call), Mentions::kAssistant);
    }
  }

  void add_user_mentions(std::span<const Block> blocks) {
    for (const Block& block : blocks) {
      record_.mentions.add(block.text, block.is_pasted ? Mentions::kTool : Mentions::kUser);
    }
  }

  // What was unverified does not become true by having been written down.
  void add_mentions(const EarlierHandoff& earlier) {
    for (const std::string& quote : earlier.quotes) add_user_mentions(blocks_of(quote));
    add_user_mentions(blocks_of(earlier.remarks));
    for (const Note& note : earlier.notes) {
      if (note.label == Note::Label::kNone && note.text.find(kUnverified) != std::string::npos)
        continue;
      const bool is_data = is_of_call(note.label) || note.label == Note::Label::kPasted ||
                           note.text.find(kFromTool) != std::string::npos;
      const bool is_users = note.label == Note::Label::kUser || note.section == kConstraints;
      record_.mentions.add(note.text, is_data    ? Mentions::kTool
                                      : is_users ? Mentions::kUser
                                                 : Mentions::kAssistant);
    }
  }

  void add_notes(size_t index) {
    const Reading& reading = readings_[index];
    const Message& message = reading.message;
    if (reading.handoff) {
      carry(*reading.handoff, message, index);
    } else if (message.role == Role::kTool) {
      actions_.add_result(message, index);
    } else if (!is_empty_text(message.content)) {
      add_blocks(reading.blocks, message.role, index);
    }
    actions_.add_calls(message.tool_calls, index);
  }

  void add_blocks(std::span<const Block> blocks, Role role, size_t index) {
    const bool is_users = role == Role::kUser;
    for (const Block& block : blocks) {
      if (block.is_pasted) {
        for (const Excerpt& excerpt : excerpts_of(as_lines(block.text), record_.mentions)) {
          record_.notes.push_back({is_users ? Note::Label::kPasted : Note::Label::kAssistant,
                                   kCriticalContext, code_span(excerpt.text), Note::Rank::kUseful,
                                   excerpt.salience * (is_users ? 1 : 0.3), index});
        }
        continue;
      }
      if (is_users) {
        statements_.add_user(block.text, index, is_open(index));
      } else {
        statements_.add_reply(block.text, index, index == last_reply_);
      }
      for (const std::string_view path : paths_in(block.text)) {
        actions_.add_file(path, is_users ? Note::Rank::kUseful : Note::Rank::kSpare, 1, index);
      }
    }
  }

  void carry(const EarlierHandoff& earlier, const Message& message, size_t index) {
    record_.earlier = message.content;
    const bool is_last = index >= last_reply_;
    for (Note note : earlier.notes) {
      note.message = index;
      if (note.label == Note::Label::kUser || note.label == Note::Label::kAssistant) {
        statements_.carry(note, is_last, is_open(index));
      } else if (is_of_call(note.label)) {
        actions_.carry(std::move(note));
      } else if (note.section == kFiles && note.label == Note::Label::kNone) {
        const bool is_code =
            note.text.size() > 2 && note.text.starts_with('`') && note.text.ends_with('`');
        actions_.add_file(is_code ? note.text.substr(1, note.text.size() - 2) : note.text,
                          Note::Rank::kImportant, 3, index);
      } else {
        carry_other(std::move(note), is_last);
      }
    }
    if (message.role == Role::kUser) {
      add_blocks(blocks_of(earlier.remarks), Role::kUser, index);
    } else {
      for (std::string& passage : passages_of(earlier.remarks)) {
        carry_other({.text = std::move(passage), .message = index}, is_last);
      }
    }
    for (std::string& passage : quoted_passages(earlier))
      statements_.add_quote(std::move(passage), index);
  }

  // Whoever edits a handoff writes rules without a label.
  void carry_other(Note note, bool is_last) {
    const bool is_fleeting =
        note.section == kInProgress || note.section == kBlocked || note.section == kNextSteps;
    note.weight = 3;
    if (note.text.find(kUnverified) != std::string::npos) {
      note.rank = Note::Rank::kSpare;
    } else if (note.label != Note::Label::kNone) {
      note.weight = note.label == Note::Label::kEarlier ? 1 : 4;
      if (note.label == Note::Label::kAsked) note.rank = Note::Rank::kImportant;
    } else if (note.section == kGoal || note.section == kConstraints) {
      note.rank = Cues(note.text).has(Cue::kRule) ? Note::Rank::kStanding : Note::Rank::kImportant;
    } else if (note.section == kDecisions) {
      note.rank = Note::Rank::kImportant;
    } else if (is_fleeting && !is_last) {
      note.label = Note::Label::kEarlier;
    }
    if (note.section == kFiles) note.section = kCriticalContext;
    record_.notes.push_back(std::move(note));
  }

  std::vector<Reading> readings_;
  size_t last_user_ = 0;
  size_t last_reply_ = 0;   // that has text
  size_t last_answer_ = 0;  // a reply without calls
  Record record_;
  Statements statements_{record_.corrections};
  Actions actions_{record_.mentions};
};

}  // namespace

Record make_record(std::span<const Message> messages) {
  return Recorder(messages).take();
}

}  // namespace tacit::handoff
