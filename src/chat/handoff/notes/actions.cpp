#include "chat/handoff/notes/actions.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/work_limit.h"
#include "chat/handoff/notes/output.h"
#include "chat/handoff/text/passages.h"
#include "chat/handoff/text/paths.h"

namespace tacit::handoff {
namespace {

constexpr size_t kLongestReminder = 48;     // bytes of a call, before more of its result
constexpr size_t kMostOutOfTurn = 256;      // calls that a result may overtake
constexpr size_t kLongestListedPath = 512;  // bytes
constexpr size_t kMostBlocking = 3;
constexpr std::string_view kSucceededLater = " (succeeded later)";
constexpr std::string_view kRunAgain = " (run again later)";

std::string with_result(std::string_view call, std::string_view result) {
  return fmt::format("{}{}{}", code_span(call), kBeforeResult, code_span(result));
}

// A failure that was mended still tells what was wrong. Any other old result may mislead.
void demote(Note& note, std::string_view reason) {
  const bool was_mended = note.label == Note::Label::kFailed && reason == kSucceededLater;
  note.rank = note.label == Note::Label::kFailed ? Note::Rank::kUseful : Note::Rank::kSpare;
  note.weight = was_mended ? 8 : 2;
}

}  // namespace

void Actions::add_calls(const std::vector<ToolCall>& calls, size_t message) {
  if (!calls.empty() && waiting_.size() > kMostOutOfTurn) start_waiting_calls();
  for (const ToolCall& tool_call : calls) {
    count_work(std::ssize(tool_call.arguments));
    waiting_.push_back({tool_call.id, Call(tool_call), message});
    const Call& call = waiting_.back().call;
    if (call.to_do) {
      to_do_.clear();
      for (const std::string& item : *call.to_do) {
        to_do_.push_back(
            {Note::Label::kToDo, kNextSteps, item, Note::Rank::kImportant, 6, message});
      }
    }
    for (const std::string& path : call.paths) {
      add_file(path, Note::Rank::kImportant, call.writes ? 6 : 1.5, message);
    }
  }
}

void Actions::add_result(const Message& result, size_t message) {
  const auto reach = waiting_.begin() + std::min<ptrdiff_t>(std::ssize(waiting_), kMostOutOfTurn);
  auto found =
      std::ranges::find(waiting_.begin(), reach, result.tool_call_id.value_or(""), &Waiting::id);
  if (found == reach && !result.tool_call_id) found = waiting_.begin();
  if (found == reach) {
    return add_outcome(Call({.name = result.name.value_or("tool")}), result.content, message);
  }
  if (!found->call.to_do) add_outcome(found->call, result.content, message);
  waiting_.erase(found);
}

void Actions::add_outcome(const Call& call, std::string_view output, size_t message) {
  const std::string lines = as_lines(output);
  // After its verdict an editor may show the file, with whatever errors that speaks of.
  const bool has_failed =
      reports_failure(call.edits ? lines.substr(0, lines.find('\n')) : lines, call.only_reads);
  // That an edit worked is all that its result says.
  const bool shows_written = !has_failed && call.writes && !call.written.empty();
  const std::vector<Excerpt> excerpts =
      excerpts_of(shows_written ? call.written : lines, mentions_);
  const std::string head = code_span(call.summary);
  // Two edits of a file are not one edit twice, unless the first failed.
  supersede(head, has_failed);
  const size_t first = notes_.size();

  Note note{.label = has_failed ? Note::Label::kFailed : Note::Label::kRan,
            .section = kDone,
            .text = excerpts.empty() ? head : with_result(call.summary, excerpts[0].text),
            .rank = has_failed ? Note::Rank::kImportant : Note::Rank::kUseful,
            .message = message};
  const double salience = excerpts.empty() ? 0 : excerpts[0].salience;
  note.weight = has_failed ? 14 : salience + (call.only_reads ? 0 : 3);
  notes_.push_back(std::move(note));
  const auto add_more = [&](const Excerpt& excerpt, double share) {
    notes_.push_back({Note::Label::kOutput, kCriticalContext,
                      with_result(abridged(call.summary, kLongestReminder), excerpt.text),
                      Note::Rank::kUseful, excerpt.salience * share, message});
  };
  for (size_t i = 1; i < excerpts.size(); ++i) add_more(excerpts[i], has_failed ? 1 : 0.7);

  if (has_failed) {
    blocking_.push_back(first);
  } else if (!call.only_reads) {
    blocking_.clear();
  }
  if (shows_written) return;
  std::vector<size_t>& run = last_runs_[head];
  for (size_t i = first; i < notes_.size(); ++i) run.push_back(i);
}

void Actions::supersede(const std::string& head, bool has_failed) {
  for (const size_t index : std::exchange(last_runs_[head], {})) {
    Note& note = notes_[index];
    const bool is_mended = note.label == Note::Label::kFailed && !has_failed;
    demote(note, is_mended ? kSucceededLater : kRunAgain);
    if (note.label == Note::Label::kStarted) note.rank = Note::Rank::kLeftOut;
    note.text += is_mended ? kSucceededLater : kRunAgain;
  }
}

void Actions::add_file(std::string_view path, Note::Rank rank, double weight, size_t message) {
  if (path.size() > kLongestListedPath) return;
  const auto [place, is_new] = file_places_.emplace(path, files_.size());
  if (is_new) files_.push_back({.section = kFiles, .text = path_as_markdown(path), .rank = rank});
  Note& file = files_[place->second];
  file.rank = std::min(file.rank, rank);
  file.weight = is_new ? weight : std::max(file.weight, weight);
  file.message = message;
}

void Actions::carry(Note note) {
  using enum Note::Label;
  note.rank =
      note.label == kFailed || note.label == kToDo ? Note::Rank::kImportant : Note::Rank::kUseful;
  note.weight = note.label == kFailed ? 14 : note.label == kOutput ? 3 : 6;
  if (note.label == kToDo) {
    note.section = kNextSteps;
    return to_do_.push_back(std::move(note));
  }
  if (note.label == kFailed && note.section == kBlocked) blocking_.push_back(notes_.size());
  note.section = note.label == kOutput    ? kCriticalContext
                 : note.label == kStarted ? kInProgress
                                          : kDone;
  bool is_latest = true;
  for (const std::string_view reason : {kSucceededLater, kRunAgain}) {
    if (note.text.find(reason) == std::string::npos) continue;
    demote(note, reason);
    is_latest = false;
  }
  if (is_latest)
    last_runs_[note.text.substr(0, note.text.find(kBeforeResult))].push_back(notes_.size());
  notes_.push_back(std::move(note));
}

void Actions::start_waiting_calls() {
  for (const Waiting& waiting : std::exchange(waiting_, {})) {
    if (waiting.call.to_do) continue;
    notes_.push_back({Note::Label::kStarted, kInProgress, code_span(waiting.call.summary),
                      Note::Rank::kImportant, 8, waiting.message});
  }
}

std::vector<Note> Actions::take() {
  start_waiting_calls();
  for (size_t i = blocking_.size() - std::min(blocking_.size(), kMostBlocking);
       i < blocking_.size(); ++i) {
    Note& failure = notes_[blocking_[i]];
    if (failure.rank == Note::Rank::kImportant) failure.section = kBlocked;
  }
  std::ranges::move(to_do_, std::back_inserter(notes_));
  // A path gives way to a longer one with the same end, unless calls may have meant two files.
  for (Note& file : files_) {
    for (size_t slash = 0; (slash = file.text.find('/', slash + 1)) != std::string::npos;) {
      const auto shorter = file_places_.find(file.text.substr(slash + 1));
      if (shorter == file_places_.end()) continue;
      Note& other = files_[shorter->second];
      const bool is_relative =
          file.text.starts_with('/') && other.text.find('/') != std::string::npos;
      if (!is_relative && other.rank == Note::Rank::kImportant) continue;
      file.rank = std::min(file.rank, std::exchange(other.rank, Note::Rank::kLeftOut));
    }
  }
  std::ranges::move(files_, std::back_inserter(notes_));
  return std::move(notes_);
}

}  // namespace tacit::handoff
