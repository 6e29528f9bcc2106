#include "engine/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace tacit {

// Scores that were taken before a preemption are kept, so their rows need no logits again.
std::optional<OutputTask> Scheduler::Sequence::task_at(int64_t position) const {
  const int64_t next = position + 1;
  const bool scores =
      request.score_prompt && next < prompt_size && next > std::ssize(prompt_scores);
  const bool samples = next == std::ssize(tokens) && reply_room() > 0;
  if (!scores && !samples) return std::nullopt;
  return OutputTask{.history = std::span(tokens).first(next),
                    .prompt_size = prompt_size,
                    .sampling = &request.sampling,
                    .top_logprobs = request.top_logprobs,
                    .known_token = scores ? std::optional(tokens[next]) : std::nullopt};
}

Scheduler::Scheduler(SchedulerLimits limits) : limits_(limits), allocator_(limits.pages) {
  check(limits.sequences > 0 && limits.sequences <= std::min(limits.rows, limits.output_rows),
        "a step has room for every running sequence");
}

void Scheduler::add(RequestId id, GenerationRequest request, std::optional<ContextKey> context) {
  std::vector<TokenId> tokens = std::exchange(request.prompt, {});
  const int64_t prompt_size = std::ssize(tokens);
  check(prompt_size > 0 && pages_for(prompt_size + request.max_tokens) <= limits_.pages,
        "a request fits the pool by itself");
  waiting_.push_back({.id = id,
                      .request = std::move(request),
                      .context = context,
                      .tokens = std::move(tokens),
                      .prompt_size = prompt_size});
}

void Scheduler::remove(RequestId id) {
  for (std::deque<Sequence>* queue : {&running_, &waiting_}) {
    const auto found = std::ranges::find(*queue, id, &Sequence::id);
    if (found == queue->end()) continue;
    release_pages(*found);
    queue->erase(found);
    return;
  }
}

const PlannedStep& Scheduler::plan() {
  planned_ = {};
  grow_running();
  for (Sequence& sequence : running_) append_rows(sequence);
  while (admit_next()) append_rows(running_.back());
  check(planned_.step.rows() > 0, "the oldest request can always advance");
  return planned_;
}

std::vector<RequestUpdate> Scheduler::commit(StepResult result) {
  check(result.outputs.size() == planned_.tasks.size(), "every output row has a result");
  std::vector<RequestUpdate> updates;
  std::span outputs(result.outputs);
  for (auto sequence = running_.begin(); sequence != running_.end();) {
    const RequestUpdate& update =
        updates.emplace_back(advance(*sequence, outputs.first(sequence->output_rows)));
    outputs = outputs.subspan(sequence->output_rows);
    if (update.non_finite) release_pages(*sequence);
    if (update.finish) retire(*sequence);
    sequence = update.finish || update.non_finite ? running_.erase(sequence) : sequence + 1;
  }
  return updates;
}

std::vector<RequestId> Scheduler::abandon() {
  std::vector<RequestId> ids;
  for (Sequence& sequence : running_) {
    release_pages(sequence);
    ids.push_back(sequence.id);
  }
  running_.clear();
  return ids;
}

bool Scheduler::audit() const {
  std::vector<int32_t> held;
  const auto count = [&](const Sequence& sequence) {
    held.insert(held.end(), sequence.pages.begin(), sequence.pages.end());
  };
  std::ranges::for_each(running_, count);
  for (const auto& [key, sequence] : kept_) count(sequence);
  return allocator_.accounts_for(std::move(held));
}

// Finds a slot for the newest token of each running sequence, at the expense of the youngest.
void Scheduler::grow_running() {
  for (size_t index = 0; index < running_.size();) {
    if (reserve_pages(running_[index])) {
      ++index;
      continue;
    }
    release_pages(running_.back());
    waiting_.push_front(std::move(running_.back()));
    running_.pop_back();
  }
}

// A sequence starts only once all its tokens have pages: a prefill that could not finish would be
// wasted.
bool Scheduler::admit_next() {
  if (waiting_.empty() || std::ssize(running_) == limits_.sequences ||
      planned_.step.rows() == limits_.rows || std::ssize(planned_.tasks) == limits_.output_rows) {
    return false;
  }
  Sequence& sequence = waiting_.front();
  take_over_context(sequence);
  if (!reserve_pages(sequence)) {
    release_pages(sequence);
    return false;
  }
  running_.push_back(std::move(sequence));
  waiting_.pop_front();
  return true;
}

void Scheduler::take_over_context(Sequence& sequence) {
  if (!sequence.context) return;
  auto entry = kept_.extract(*sequence.context);
  if (!entry) return;
  Sequence& kept = entry.mapped();
  const int64_t common =
      std::ranges::mismatch(kept.tokens, sequence.tokens).in1 - kept.tokens.begin();
  // Logits are not cached, so a row that needs them runs again.
  const int64_t without_logits =
      sequence.request.score_prompt ? 0 : std::ssize(sequence.tokens) - 1;
  sequence.cached = std::min({common, kept.cached, without_logits});
  sequence.pages = std::move(kept.pages);
  allocator_.resize(sequence.pages, pages_for(sequence.cached));
}

bool Scheduler::reserve_pages(Sequence& sequence) {
  const int64_t needed = pages_for(std::ssize(sequence.tokens));
  while (needed - std::ssize(sequence.pages) > allocator_.free_pages()) {
    if (kept_.empty()) return false;
    release_pages(kept_.begin()->second);
    kept_.erase(kept_.begin());
  }
  allocator_.resize(sequence.pages, needed);
  return true;
}

void Scheduler::release_pages(Sequence& sequence) {
  allocator_.resize(sequence.pages, 0);
  sequence.cached = 0;
}

void Scheduler::retire(Sequence& sequence) {
  if (sequence.context) std::swap(sequence, kept_[*sequence.context]);
  release_pages(sequence);
}

// Adds as many of the sequence's uncached tokens as the step has room for.
void Scheduler::append_rows(Sequence& sequence) {
  auto& [step, tasks] = planned_;
  const int64_t first_task = std::ssize(tasks);
  auto position = static_cast<int32_t>(sequence.cached);
  for (; position < std::ssize(sequence.tokens) && step.rows() < limits_.rows; ++position) {
    if (const std::optional<OutputTask> task = sequence.task_at(position)) {
      if (std::ssize(tasks) == limits_.output_rows) break;
      tasks.push_back(*task);
      step.output_rows.push_back(static_cast<int32_t>(step.rows()));
    }
    step.tokens.push_back(sequence.tokens[position]);
    step.positions.push_back(position);
    step.slots.push_back(sequence.pages[position / kPageSlots] * kPageSlots +
                         position % kPageSlots);
  }
  sequence.rows = position - sequence.cached;
  sequence.output_rows = std::ssize(tasks) - first_task;
  check(sequence.rows > 0, "every running sequence takes part in every step");

  step.pages.insert(step.pages.end(), sequence.pages.begin(),
                    sequence.pages.begin() + pages_for(position));
  step.row_offsets.push_back(static_cast<int32_t>(step.rows()));
  step.page_offsets.push_back(static_cast<int32_t>(step.pages.size()));
}

RequestUpdate Scheduler::advance(Sequence& sequence,
                                 std::span<std::optional<ScoredToken>> outputs) {
  RequestUpdate update{.id = sequence.id};
  if (!std::ranges::all_of(outputs, [](const auto& output) { return output.has_value(); })) {
    update.non_finite = true;
    return update;
  }
  sequence.cached += sequence.rows;
  const bool caught_up = sequence.cached == std::ssize(sequence.tokens);
  if (caught_up && sequence.reply_room() > 0) {
    update.token = std::move(outputs.back());
    outputs = outputs.first(outputs.size() - 1);
  }
  for (auto& score : outputs) sequence.prompt_scores.push_back(std::move(*score));
  if (!caught_up) return update;

  if (std::exchange(sequence.request.score_prompt, false)) {
    update.prompt_scores = std::exchange(sequence.prompt_scores, {});
  }
  if (update.token) sequence.tokens.push_back(update.token->token);
  if (update.token && std::ranges::count(sequence.request.stop_tokens, update.token->token) > 0) {
    update.finish = FinishReason::kStopToken;
  } else if (sequence.reply_room() == 0) {
    update.finish = FinishReason::kLength;
  }
  return update;
}

}  // namespace tacit
