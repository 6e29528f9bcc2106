#include "chat/handoff/notes/statements.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/work_limit.h"
#include "chat/handoff/text/cues.h"
#include "chat/handoff/text/passages.h"

namespace tacit::handoff {
namespace {

using Label = Note::Label;
using Rank = Note::Rank;

// Of a longer text only the ends are surely the user's own, and the middle may be a document.
constexpr size_t kLongestTypedText = 6000;  // bytes
constexpr size_t kPassagesAtEachEnd = 4;
constexpr size_t kLongestAnswer = 80;   // bytes
constexpr size_t kLongestThread = 800;  // bytes
constexpr size_t kFewestOfList = 3;
constexpr size_t kRecentThreads = 16;
constexpr size_t kThreadsOfSubject = 6;  // that a correction is compared with

constexpr size_t kMostScannedThreads = 1024;
constexpr size_t kMostSubjects = 1 << 18;  // more than any context holds
constexpr double kLeastInCommon = 1.625;  // two subjects, or one and a value that could be replaced

// Its topics, and its values, which count double. Each speaker's are apart.
std::vector<Key> subjects_of(std::string_view text, Label speaker) {
  std::vector<Key> subjects = topics_of(text);
  for (const Term& value : values_of(text)) {
    subjects.insert(subjects.end(), {key_of(value.text) + 1, key_of(value.text) + 2});
  }
  for (Key& subject : subjects) subject += 4 * static_cast<Key>(speaker);
  std::ranges::sort(subjects);
  subjects.erase(std::unique(subjects.begin(), subjects.end()), subjects.end());
  return subjects;
}

Key identity_of(const Note& note) {
  return key_of(Corrections::without_annotations(note.text)) + static_cast<Key>(note.label);
}

// Whether `later` has a value that could stand for one in the first `bytes` of `earlier`.
bool has_rival_value(const ScannedText& earlier, size_t bytes, const ScannedText& later) {
  return std::ranges::any_of(later.values(), [&](const PlacedValue& fresh) {
    bool has_its_like = false;
    for (const PlacedValue& old : earlier.values()) {
      if (old.term.text.data() >= earlier.text().data() + bytes) break;
      if (old.term.text == fresh.term.text) return false;
      has_its_like = has_its_like || old.term.shape == fresh.term.shape;
    }
    return has_its_like;
  });
}

// As in "200, not 250".
bool denies_a_value(std::string_view text) {
  const std::vector<Term> values = values_of(text);
  bool denies = false;
  for_each_cue(text, [&](Cue cue, std::string_view phrase) {
    for (size_t i = 1; i < values.size() && cue == Cue::kNot; ++i) {
      const ptrdiff_t gap = values[i].text.begin() - phrase.end();
      if (gap < 0 || gap > 2) continue;
      denies = denies || std::ranges::count(values, values[i].shape, &Term::shape) > 1;
    }
  });
  return denies;
}

bool has_particulars(std::string_view text) {
  return !values_and_names_of(text).empty();
}

// The assistant says "actually" and "instead" all the time.
bool says_it_corrects(const Note& note) {
  const Cues cues(Corrections::without_annotations(note.text));
  return cues.has(Cue::kCorrection) ||
         (note.label == Label::kUser && (cues.has(Cue::kChange) || denies_a_value(note.text)) &&
          !is_question(note.text));
}

Note user_note(std::string text, size_t message) {
  Note note{Label::kUser, kConstraints, std::move(text), Rank::kImportant, 3, message};
  const Cues cues(note.text);
  const bool has_values = !values_of(note.text).empty();
  const size_t topics = topics_of(note.text).size();
  const bool is_chatter = cues.has(Cue::kSmallTalk) && !has_particulars(note.text);
  const bool forbids = note.text.starts_with("No ") && !cues.has(Cue::kCourtesy);
  if (cues.has(Cue::kRule) || forbids || (says_it_corrects(note) && !is_chatter)) {
    note.rank = Rank::kStanding;
    note.weight = is_chatter || is_question(note.text) ? 3 : 8;
    return note;
  }
  if (is_question(note.text)) {
    note.rank = has_values || cues.has(Cue::kWish) ? Rank::kUseful
                : is_chatter                       ? Rank::kLeftOut
                                                   : Rank::kSpare;
  } else if (cues.has(Cue::kDecision)) {
    note.section = kDecisions;
    note.weight = 8;
  } else if (cues.has(Cue::kWish) && topics > 1) {
    note.weight = is_chatter ? 2 : 10;
  } else if (is_chatter) {
    note.rank = Rank::kSpare;
  } else if (has_values) {
    note.weight = 5;
  } else if (topics <= (cues.has(Cue::kCourtesy) ? 3 : 0) && !has_particulars(note.text)) {
    note.rank = topics <= 1 ? Rank::kLeftOut : Rank::kUseful;
  }
  if (note.rank > Rank::kImportant) {
    note.section = kCriticalContext;
    note.weight = 1;
  }
  return note;
}

Note reply_note(std::string text, size_t message, bool is_last) {
  Note note{Label::kAssistant, kCriticalContext, std::move(text), Rank::kUseful, 0.5, message};
  const Cues cues(Corrections::without_annotations(note.text));
  if (cues.has(Cue::kGuess) && !cues.has(Cue::kCorrection)) {
    if (note.text.find(kUnverified) == std::string::npos) note.text += kUnverified;
    note.rank = Rank::kSpare;
  } else if (is_last && (cues.has(Cue::kOpen) || is_question(note.text))) {
    note.section = kNextSteps;
    note.rank = Rank::kImportant;
    note.weight = 4;
  } else if (cues.has(Cue::kCorrection) || (cues.has(Cue::kDecision) && !is_question(note.text))) {
    note.section = kDecisions;
    note.rank = Rank::kImportant;
    note.weight = 6;
  } else if (cues.has(Cue::kError) || cues.has(Cue::kOpen)) {
    note.weight = 1.5;
  } else if (!has_particulars(note.text) && has_capitals(note.text)) {
    note.rank = Rank::kSpare;
  }
  return note;
}

}  // namespace

void Statements::add_user(std::string_view prose, size_t message, bool is_open) {
  if (add_answer(prose, message)) return;
  std::vector<std::string> passages = passages_of(prose);
  for (size_t i = 0; i < passages.size(); ++i) {
    Note note = user_note(std::move(passages[i]), message);
    const bool is_at_an_end = i < kPassagesAtEachEnd || i + kPassagesAtEachEnd >= passages.size();
    if (prose.size() > kLongestTypedText && !is_at_an_end) {
      note.rank =
          note.rank == Rank::kStanding ? Rank::kImportant : std::max(note.rank, Rank::kUseful);
      note.weight /= 4;
      if (note.rank != Rank::kImportant) note.section = kCriticalContext;
    } else if (!has_goal_ && note.rank != Rank::kLeftOut) {
      // Small talk may come before the task.
      has_goal_ = note.weight > 1 || is_question(note.text);
      if (has_goal_)
        note = {Label::kUser, kGoal, std::move(note.text), Rank::kStanding, 8, message};
    } else if (is_open && note.rank != Rank::kStanding && note.rank != Rank::kLeftOut) {
      note = {Label::kUser, kInProgress, std::move(note.text), Rank::kImportant, 10, message};
    }
    if (note.rank != Rank::kLeftOut) add(std::move(note));
  }
}

void Statements::add_quote(std::string passage, size_t message) {
  Note note = user_note(std::move(passage), message);
  note.weight /= 2;
  if (note.rank != Rank::kLeftOut && !by_text_.contains(identity_of(note))) add(std::move(note));
}

// "Yes" says nothing without its question. Returns whether it is all that the message says.
bool Statements::add_answer(std::string_view prose, size_t message) {
  const std::string question = std::exchange(question_, {});
  if (question.empty() || prose.size() > kLongestAnswer) return false;
  const Note answer = user_note(one_line(prose), message);
  if (answer.text.empty() || is_question(answer.text)) return false;
  const bool is_all = answer.rank == Rank::kLeftOut ||
                      (answer.rank != Rank::kStanding && Cues(answer.text).has(Cue::kCourtesy) &&
                       values_of(answer.text).empty());
  const Note note{Label::kAsked, kDecisions, {}, is_all ? Rank::kImportant : Rank::kUseful, 4,
                  message};
  threads_.push_back({note, {fmt::format("{}{}{}", question, kBeforeResult, answer.text)}});
  return is_all;
}

void Statements::add_reply(std::string_view prose, size_t message, bool is_last) {
  std::vector<std::string> passages = passages_of(prose);
  if (passages.empty()) return;
  const std::string& last = passages.back();
  question_ = last.ends_with('?') || last.ends_with("？") ? last : "";
  for (size_t i = 0; i < passages.size(); ++i) {
    Note note = reply_note(std::move(passages[i]), message, is_last);
    // A reply tends to begin with its answer, or to end with its advice.
    if (i == 0 || i + 1 == passages.size()) note.weight += 1;
    if (topics_of(note.text).size() > 2 || has_particulars(note.text)) add(std::move(note));
  }
}

void Statements::carry(const Note& note, bool is_last, bool is_open) {
  std::optional<size_t> thread;
  for (std::string_view rest = note.text; !rest.empty();) {
    std::string text(rest.substr(0, rest.find(kBeforeCorrection)));
    rest.remove_prefix(std::min(text.size() + kBeforeCorrection.size(), rest.size()));
    Note part = note.label == Label::kUser ? user_note(std::move(text), note.message)
                                           : reply_note(std::move(text), note.message,
                                                        is_last && note.section == kNextSteps);
    part.rank = std::min(part.rank, Rank::kSpare);
    thread = add(std::move(part), thread);
  }
  if (!thread || note.label != Label::kUser) return;
  Note& kept = threads_[*thread].note;
  // Only the earlier handoff knows which message was the first of all.
  if (note.section == kGoal) {
    kept = {Label::kUser, kGoal, {}, Rank::kStanding, 8, note.message};
    has_goal_ = true;
  } else if (note.section == kInProgress && is_open) {
    kept = {Label::kUser, kInProgress, {}, Rank::kImportant, 10, note.message};
  }
}

// Returns the index of its thread.
size_t Statements::add(Note note, std::optional<size_t> corrected) {
  count_work(std::ssize(note.text));
  if (const auto known = by_text_.find(identity_of(note)); known != by_text_.end()) {
    // What is said again holds again.
    Thread& thread = threads_[known->second];
    const auto same = std::ranges::find(thread.parts, note.text);
    if (same != thread.parts.end()) std::rotate(same, same + 1, thread.parts.end());
    scanned_.erase(known->second);
    if (note.section == kInProgress && thread.note.rank > Rank::kStanding) thread.note = note;
    return known->second;
  }

  const bool says_so = says_it_corrects(note);
  const ScannedText later(note.text);
  if (scanned_.size() > kMostScannedThreads) scanned_.clear();
  if (!corrected) corrected = find_corrected(note, later, note.label, says_so);
  if (corrected) {
    const ScannedText& earlier = scanned(*corrected);
    if (says_so) corrections_.add(earlier, later, note.message);
    note.rank = std::min(note.rank, threads_[*corrected].note.rank);
    if (earlier.text().size() + note.text.size() > kLongestThread) corrected.reset();
  } else if (says_so && note.label == Label::kUser) {
    const std::optional<size_t> reply = find_corrected(note, later, Label::kAssistant, says_so);
    if (reply) corrections_.add(scanned(*reply), later, note.message);
  }

  const size_t index = corrected.value_or(threads_.size());
  enter(note, index);
  std::string text = std::exchange(note.text, {});
  if (corrected) {
    Note& whole = threads_[index].note;
    if (whole.section != kGoal && whole.rank > note.rank) whole.section = note.section;
    whole.rank = note.rank;
    whole.weight += note.weight;
  } else {
    threads_.push_back({std::move(note), {}});
  }
  threads_[index].parts.push_back(std::move(text));
  scanned_.erase(index);
  return index;
}

void Statements::enter(const Note& note, size_t thread) {
  by_text_[identity_of(note)] = thread;
  if (by_subject_.size() > kMostSubjects) by_subject_.clear();
  for (const Key subject : subjects_of(note.text, note.label)) {
    std::vector<size_t>& latest = by_subject_[subject];
    if (std::ranges::count(latest, thread) == 0) latest.push_back(thread);
    if (latest.size() > kThreadsOfSubject) latest.erase(latest.begin());
  }
}

// The threads that have the most in common with `note`, and how much, best first.
std::vector<std::pair<double, size_t>> Statements::related_to(const Note& note,
                                                              Label speaker) const {
  std::map<size_t, double> shared;  // a subject that many have counts for less
  for (const Key subject : subjects_of(note.text, speaker)) {
    const auto found = by_subject_.find(subject);
    if (found == by_subject_.end()) continue;
    for (const size_t index : found->second) {
      shared[index] += 0.5 + 0.5 / static_cast<double>(found->second.size());
    }
  }
  // "I meant 8443" names no subject, and means what was just said.
  for (size_t back = 1; back <= std::min(threads_.size(), kRecentThreads); ++back) {
    const size_t index = threads_.size() - back;
    if (threads_[index].note.label != speaker) continue;
    if (topics_of(note.text).size() <= 3) shared.try_emplace(index, kLeastInCommon - 1);
    break;
  }
  std::vector<std::pair<double, size_t>> related;
  for (const auto& [index, score] : shared) {
    // One message may hold a list of things that are alike, and so may one handoff.
    if (threads_[index].note.message != note.message) related.emplace_back(score, index);
  }
  std::ranges::sort(related, std::greater());
  related.resize(std::min(related.size(), kThreadsOfSubject));
  return related;
}

// A statement that says that it corrects does so to the one with which it has most in common.
// People often do not say so, and only give another number.
std::optional<size_t> Statements::find_corrected(const Note& note, const ScannedText& text,
                                                 Label speaker, bool says_so) {
  if (!says_so && (note.label != Label::kUser || values_of(note.text).empty())) return {};
  std::pair<double, size_t> best;
  for (const auto& [score, index] : related_to(note, speaker)) {
    const Thread& thread = threads_[index];
    const std::string& first = thread.parts.front();
    // Many that are alike make a list, and no correction.
    if ((says_so || thread.parts.size() < kFewestOfList) &&
        gives_another_number(scanned(index), text)) {
      best = std::max(best, {score + 2, index});
    } else if (says_so) {
      const double bonus = first.ends_with(kUnverified)                          ? 1.25
                           : has_rival_value(scanned(index), first.size(), text) ? 1
                                                                                 : 0;
      best = std::max(best, {score + bonus, index});
    }
  }
  return best.first < kLeastInCommon ? std::nullopt : std::optional(best.second);
}

const ScannedText& Statements::scanned(size_t thread) {
  const auto known = scanned_.find(thread);
  if (known != scanned_.end()) return known->second;
  return scanned_.try_emplace(thread, threads_[thread].text()).first->second;
}

std::string Statements::Thread::text() const {
  return fmt::to_string(fmt::join(parts, kBeforeCorrection));
}

std::vector<Note> Statements::take() {
  std::vector<Note> notes;
  for (Thread& thread : threads_) {
    thread.note.text = thread.text();
    notes.push_back(std::move(thread.note));
  }
  return notes;
}

}  // namespace tacit::handoff
