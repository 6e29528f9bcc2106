#include "engine/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "engine/defragmenter.h"
#include "engine/disk/disk_tier.h"

namespace tacit {
namespace {

// Waiting for another request to compute fewer tokens than this would cost more than it saves.
constexpr int64_t kTokensWorthWaitingFor = 16;

// Streams wait for reads from the disk as they do for a chunk. This much takes less time than a
// large model's chunk, and holds several times as many tokens.
constexpr int64_t kDiskBytesPerStep = 512 << 20;

}  // namespace

Scheduler::Scheduler(SchedulerLimits limits, const EnginePolicy& policy, PrefixCache& cache,
                     DiskTier* disk)
    : limits_(limits), policy_(policy), cache_(cache), disk_(disk) {
  check(limits.sequences > 0 && limits.sequences <= std::min(limits.rows, limits.output_rows),
        "a step has room for every running sequence");
}

void Scheduler::add(RequestId id, GenerationRequest request) {
  const int64_t prompt_size = std::ssize(request.prompt);
  check(prompt_size > 0 && pages_for(prompt_size + request.max_tokens) <= limits_.pages,
        "a request fits the pool by itself");
  waiting_.emplace_back(id, std::move(request));
}

void Scheduler::remove(RequestId id) {
  for (Queue* queue : {&running_, &waiting_}) {
    const auto found = std::ranges::find(*queue, id, &Sequence::id);
    if (found == queue->end()) continue;
    release(*found);
    queue->erase(found);
    return;
  }
}

std::vector<const PageTable*> Scheduler::tables() const {
  std::vector<const PageTable*> tables;
  tables.reserve(running_.size());
  for (const Sequence& sequence : running_) tables.push_back(&sequence.table);
  return tables;
}

const PlannedStep& Scheduler::plan() {
  check(flights_.empty(), "only a decode step is planned ahead");
  grow_running();
  admit_waiting();
  check(!running_.empty(), "the oldest request can always advance");

  Room room{limits_.rows, limits_.output_rows};
  for (Sequence& sequence : running_) {
    sequence.rows = sequence.output_rows = 0;
    if (sequence.pending() == 1) take_rows(sequence, room);
  }
  const bool streams = std::ranges::any_of(running_, &Sequence::streaming);
  if (!streams) owed_to_streams_ = 0;
  const bool prefill = owed_to_streams_ <= 0 && plan_prefill(room);

  planned_ = {};
  flights_.push_back({.prefill = prefill, .streams = streams});
  for (Sequence& sequence : running_) {
    if (sequence.rows > 0) append_rows(sequence);
  }
  return planned_;
}

// Its rows lie past the end of each table, like those in flight, so the prefix tree sees neither.
const PlannedStep* Scheduler::plan_ahead() {
  check(flights_.size() == 1, "a step is planned ahead of exactly one");
  if (may_admit()) return nullptr;
  const auto goes_on = [](const Sequence& sequence) { return sequence.reply_room() > 1; };
  const auto lacks_page = [&](const Sequence& sequence) {
    return goes_on(sequence) &&
           std::ssize(sequence.table.pages) < pages_for(std::ssize(sequence.tokens) + 1);
  };
  const auto gets_drawn_token = [](const Sequence& sequence) {
    return sequence.rows == sequence.pending() && sequence.always_plain();
  };
  int64_t lacking = std::ranges::count_if(running_, lacks_page);
  if (!std::ranges::all_of(running_, gets_drawn_token) || std::ranges::none_of(running_, goes_on) ||
      lacking > cache_.available_pages()) {
    return nullptr;
  }

  planned_ = {};
  flights_.push_back({.streams = true});
  auto sequence = running_.begin();
  int32_t outputs = 0;
  for (const Share& share : flights_.front().shares) {
    outputs += static_cast<int32_t>(share.output_rows);
    if (sequence == running_.end() || sequence->id != share.id) continue;
    if (lacks_page(*sequence)) {
      const int64_t available = cache_.available_pages() - --lacking;
      cache_.grow(sequence->table, std::min(1 + spare_pages(*sequence), available));
    }
    sequence->rows = sequence->output_rows = goes_on(*sequence) ? 1 : 0;
    if (sequence->rows > 0) {
      const int64_t position = std::ssize(sequence->tokens);
      std::optional<OutputTask> task = sequence->task_at(position - 1);
      task->unseen = 1;
      append_row(*sequence, drawn_token(outputs - 1), position, task);
      close_rows(*sequence, position + 1);
    }
    ++sequence;
  }
  return &planned_;
}

std::vector<RequestUpdate> Scheduler::commit(StepResult result, double cost) {
  const Flight& flight = flights_.front();
  if (flight.prefill && flight.streams) {
    owed_to_streams_ += policy_.decode_share * cost;
  } else if (owed_to_streams_ > 0) {
    owed_to_streams_ -= (1 - policy_.decode_share) * cost;
  }

  std::vector<RequestUpdate> updates;
  std::span rest(result.outputs);
  auto next = running_.begin();
  for (const Share& share : flight.shares) {
    check(std::ssize(rest) >= share.output_rows, "every output row has a result");
    const std::span outputs = rest.first(share.output_rows);
    rest = rest.subspan(share.output_rows);
    const auto sequence = std::ranges::find(next, running_.end(), share.id, &Sequence::id);
    if (sequence == running_.end()) continue;
    next = std::next(sequence);
    updates.push_back(commit_rows(*sequence, share.rows, outputs));
    if (updates.back().finish || updates.back().non_finite || updates.back().error) {
      release(*sequence);
      running_.erase(sequence);
    }
  }
  flights_.pop_front();
  return updates;
}

// What the steps wrote lies past the end of each table, where nothing will read it.
std::vector<RequestId> Scheduler::abandon() {
  std::vector<RequestId> ids;
  for (const Flight& flight : std::exchange(flights_, {})) {
    for (const Share& share : flight.shares) {
      if (std::ranges::count(ids, share.id) == 0) ids.push_back(share.id);
    }
  }
  for (const RequestId id : ids) remove(id);
  return ids;
}

bool Scheduler::may_admit() const {
  return !waiting_.empty() && running() < limits_.sequences &&
         cache_.available_pages() > waiting_.front().refused_with;
}

// Finds a slot for the newest token of each running sequence, at the expense of the youngest.
void Scheduler::grow_running() {
  for (auto sequence = running_.begin(); sequence != running_.end();) {
    if (std::ssize(sequence->table.pages) >= pages_for(std::ssize(sequence->tokens))) {
      ++sequence;
      continue;
    }
    if (cache_.available_pages() == 0) take_back_spare_pages();
    if (const int64_t available = cache_.available_pages(); available > 0) {
      cache_.grow(sequence->table, std::min(1 + spare_pages(*sequence), available));
      continue;
    }
    const auto youngest = std::prev(running_.end());
    if (youngest == sequence) sequence = running_.end();
    release(*youngest);
    waiting_.splice(waiting_.begin(), running_, youngest);
    ++preemptions_;
  }
}

// A sequence starts only once all its tokens have pages, since a prefill that could not finish
// would be wasted. None may pass one that waits for pages, or a long prompt might never start.
void Scheduler::admit_waiting() {
  for (auto next = waiting_.begin(); next != waiting_.end() && running() < limits_.sequences;) {
    const auto sequence = next++;
    if (follows_leader(*sequence)) continue;
    if (cache_.available_pages() <= sequence->refused_with) return;
    PageTable prefix = cache_.find(sequence->reusable());
    if (find_leader(*sequence, prefix.size)) continue;

    std::optional<PageTable> table =
        cache_.open(std::move(prefix), sequence->tokens, spare_pages(*sequence));
    if (!table) {
      sequence->refused_with = cache_.available_pages();
      return take_back_spare_pages();
    }
    sequence->table = std::move(*table);
    sequence->refused_with = -1;
    sequence->loading = disk_ != nullptr;
    running_.splice(running_.end(), waiting_, sequence);
  }
}

bool Scheduler::follows_leader(const Sequence& sequence) const {
  if (sequence.led_tokens == 0) return false;
  const auto leader = std::ranges::find(running_, sequence.leader, &Sequence::id);
  return leader != running_.end() && leader->table.size < sequence.led_tokens;
}

// Looks for a running sequence that is about to compute more of this one than is cached.
bool Scheduler::find_leader(Sequence& sequence, int64_t cached) const {
  sequence.led_tokens = 0;
  if (!policy_.prefix_caching) return false;
  for (const Sequence& other : running_) {
    if (other.pending() < kTokensWorthWaitingFor) continue;
    const int64_t common = common_prefix(other.tokens, sequence.reusable());
    const int64_t gain = common - std::max(cached, other.table.size);
    if (gain < kTokensWorthWaitingFor || common <= sequence.led_tokens) continue;
    sequence.leader = other.id;
    sequence.led_tokens = common;
  }
  return sequence.led_tokens > 0;
}

// Streams that took a page at a time would interleave them. Pages taken ahead push prefixes out of
// the cache, so they are limited to a small part of it.
int64_t Scheduler::spare_pages(const Sequence& sequence) const {
  if (policy_.defrag == Defrag::kOff) return 0;
  const int64_t size = std::ssize(sequence.tokens);
  const int64_t last_size = size + std::max<int64_t>(sequence.reply_room() - 1, 0);
  const int64_t fair = limits_.pages / (16 * (running() + 1));
  return std::min({kRunPages - 1, pages_for(last_size) - pages_for(size), fair});
}

void Scheduler::take_back_spare_pages() {
  for (Sequence& sequence : running_) {
    cache_.shrink(sequence.table, pages_for(std::ssize(sequence.tokens)));
  }
}

void Scheduler::release(Sequence& sequence) {
  if (disk_ != nullptr) disk_->save(sequence.computed());
  cache_.shrink(sequence.table, 0);
}

// Until its own prompt is read, or another that waits for its start could be.
int64_t Scheduler::rows_until_useful(const Sequence& sequence) const {
  int64_t rows = sequence.pending();
  for (const Sequence& follower : waiting_) {
    if (follower.leader != sequence.id || follower.led_tokens <= sequence.table.size) continue;
    rows = std::min(rows, std::ssize(follower.tokens) - sequence.table.size);
  }
  return rows;
}

// The oldest prompt is sure of half the room, and the rest goes to the shortest first: neither a
// long prompt nor a short one can be starved. Returns whether there was any prompt to work on.
bool Scheduler::plan_prefill(Room room) {
  std::vector<Sequence*> prompts;
  int64_t disk_bytes = kDiskBytesPerStep;
  bool any = false;
  for (Sequence& sequence : running_) {
    if (sequence.rows > 0) continue;
    any = true;
    if (sequence.loading) {
      sequence.loading = !disk_->load(sequence.reusable(), sequence.table, disk_bytes);
    }
    if (!sequence.loading) prompts.push_back(&sequence);
  }
  if (prompts.empty()) return any;

  const Room for_others{room.rows / 2, room.output_rows / 2};
  room = {room.rows - for_others.rows, room.output_rows - for_others.output_rows};
  take_rows(*prompts.front(), room);
  room = {room.rows + for_others.rows, room.output_rows + for_others.output_rows};
  // A prompt that is being scored would take every output row.
  std::ranges::stable_sort(prompts, {}, [&](const Sequence* sequence) {
    return std::pair(sequence->request.score_prompt, rows_until_useful(*sequence));
  });
  for (Sequence* sequence : prompts) take_rows(*sequence, room);
  return true;
}

void Scheduler::take_rows(Sequence& sequence, Room& room) {
  for (; sequence.rows < sequence.pending() && room.rows > 0; ++sequence.rows, --room.rows) {
    if (!sequence.task_at(sequence.table.size + sequence.rows)) continue;
    if (room.output_rows == 0) return;
    --room.output_rows;
    ++sequence.output_rows;
  }
}

void Scheduler::append_rows(Sequence& sequence) {
  const int64_t first = sequence.table.size;
  if (!sequence.cached_tokens) sequence.cached_tokens = first;
  const int64_t end = first + sequence.rows;
  for (int64_t position = first; position < end; ++position) {
    append_row(sequence, sequence.tokens[position], position, sequence.task_at(position));
  }
  close_rows(sequence, end);
}

void Scheduler::append_row(const Sequence& sequence, TokenId token, int64_t position,
                           const std::optional<OutputTask>& task) {
  auto& [step, tasks] = planned_;
  if (task) {
    tasks.push_back(*task);
    step.output_rows.push_back(static_cast<int32_t>(step.rows()));
  }
  step.tokens.push_back(token);
  step.positions.push_back(static_cast<int32_t>(position));
  step.slots.push_back(static_cast<int32_t>(sequence.table.slot(position)));
}

// Ends the sequence's part of the step. Its rows lie in the first `end` places of its table.
void Scheduler::close_rows(const Sequence& sequence, int64_t end) {
  Step& step = planned_.step;
  for (const CachePage* page : std::span(sequence.table.pages).first(pages_for(end))) {
    step.pages.push_back(page->place);
  }
  step.row_offsets.push_back(static_cast<int32_t>(step.rows()));
  step.page_offsets.push_back(static_cast<int32_t>(step.pages.size()));
  flights_.back().shares.push_back({sequence.id, sequence.rows, sequence.output_rows});
}

RequestUpdate Scheduler::commit_rows(Sequence& sequence, int64_t rows,
                                     std::span<std::optional<ScoredToken>> outputs) {
  if (!std::ranges::all_of(outputs, [](const auto& output) { return output.has_value(); })) {
    cache_.forget_unproven(sequence.table);
    return {.id = sequence.id, .non_finite = true};
  }
  const int64_t end = sequence.table.size + rows;
  const bool proven = sequence.task_at(end - 1).has_value();
  cache_.commit(sequence.table, std::span(sequence.tokens).first(end), proven);
  RequestUpdate update = sequence.advance(outputs);
  if (disk_ != nullptr && update.cached_tokens) disk_->save_whole_blocks(sequence.computed());
  return update;
}

}  // namespace tacit
