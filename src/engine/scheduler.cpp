#include "engine/scheduler.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "engine/disk/disk_tier.h"
#include "engine/speculation/speculator.h"

namespace tacit {
namespace {

// Streams wait for reads from the disk as they do for a chunk. This much takes less time than a
// large model's chunk, and holds several times as many tokens.
constexpr int64_t kDiskBytesPerStep = 512 << 20;

// Those that hold the table's first `end` entries.
std::vector<int32_t> pool_pages(const PageTable& table, int64_t end) {
  std::vector<int32_t> pages(pages_for(end));
  std::ranges::transform(std::span(table.pages).first(pages.size()), pages.begin(),
                         &CachePage::place);
  return pages;
}

}  // namespace

Scheduler::Scheduler(SchedulerLimits limits, const EnginePolicy& policy, PrefixCache& cache,
                     DiskTier* disk, Speculator* speculator, StateCache* states)
    : limits_(limits),
      policy_(policy),
      cache_(cache),
      disk_(disk),
      speculator_(speculator),
      states_(states != nullptr ? std::make_unique<StateKeeper>(*states, policy.prefix_caching)
                                : nullptr),
      roster_(limits.sequences, policy, cache, disk, speculator, states_.get()) {
  check(states == nullptr || states->slots() >= kStatesPerSequence * limits.sequences,
        "every running sequence has room for its state");
  check(limits.sequences > 0 && limits.sequences <= std::min(limits.rows, limits.output_rows),
        "a step has room for every running sequence");
}

void Scheduler::add_together(std::vector<Choice> choices) {
  for (const auto& [id, request] : choices) {
    const int64_t prompt_size = std::ssize(request.prompt);
    check(prompt_size > 0 && pages_for(prompt_size + request.max_tokens) <= limits_.pages,
          "a request fits the pool by itself");
  }
  roster_.add_group(std::move(choices));
}

void Scheduler::add(RequestId id, GenerationRequest request) {
  std::vector<Choice> one;
  one.push_back({id, std::move(request)});
  add_together(std::move(one));
}

std::vector<const PageTable*> Scheduler::tables() const {
  std::vector<const PageTable*> tables;
  tables.reserve(running());
  for (const Sequence& sequence : roster_.running()) tables.push_back(&sequence.table);
  return tables;
}

bool Scheduler::audit() const {
  std::vector<const StateSlot*> held;
  bool sound = cache_.audit(tables());
  for (const Sequence& sequence : roster_.running()) held.push_back(&sequence.state);
  for (const Sequence& sequence : roster_.waiting()) sound &= sequence.state == nullptr;
  for (const Flight& flight : flights_) {
    for (const Share& share : flight.shares) {
      held.push_back(&share.state.from);
      for (const StateUse::Save& save : share.state.saves) held.push_back(&save.slot);
    }
  }
  return sound && (!states_ || states_->cache().audit(held));
}

const PlannedStep& Scheduler::plan() {
  check(flights_.empty(), "only a decode step is planned ahead");
  roster_.update();
  check(running() > 0, "the oldest request can always advance");

  Room room{limits_.rows, limits_.output_rows};
  for (Sequence& sequence : roster_.running()) {
    sequence.rows = sequence.output_rows = 0;
    sequence.draft = {};
    if (sequence.pending() == 1) take_rows(sequence, room);
  }
  if (may_chain() && plan_chains(streams(), {}, 0)) return planned_;
  if (speculator_ != nullptr) plan_drafts(room);
  const bool streaming = std::ranges::any_of(roster_.running(), &Sequence::streaming);
  if (!streaming) owed_to_streams_ = 0;
  if (streaming) room.rows = std::min(room.rows, limits_.chunk_beside_streams);
  const bool prefill = owed_to_streams_ <= 0 && plan_prefill(room);

  planned_ = {};
  flights_.push_back({.prefill = prefill, .streams = streaming});
  if (states_) states_->begin_step(running());
  for (Sequence& sequence : roster_.running()) {
    if (sequence.rows > 0) append_rows(sequence);
  }
  return planned_;
}

// Its rows lie past the end of each table, like those in flight, so the prefix tree sees neither.
const PlannedStep* Scheduler::plan_ahead() {
  check(flights_.size() == 1, "a step is planned ahead of exactly one");
  if (roster_.may_admit()) return nullptr;
  if (flights_.front().chain_drafts) return plan_chains_ahead();
  const auto goes_on = [](const Sequence& sequence) { return sequence.reply_room() > 1; };
  const auto lacks_page = [&](const Sequence& sequence) {
    return goes_on(sequence) &&
           std::ssize(sequence.table.pages) < pages_for(std::ssize(sequence.tokens) + 1);
  };
  const auto gets_drawn_token = [](const Sequence& sequence) {
    return sequence.rows == sequence.pending() && sequence.draft.nodes() == 0 &&
           sequence.always_plain();
  };
  int64_t lacking = std::ranges::count_if(roster_.running(), lacks_page);
  if (!std::ranges::all_of(roster_.running(), gets_drawn_token) ||
      std::ranges::none_of(roster_.running(), goes_on) || lacking > cache_.available_pages()) {
    return nullptr;
  }
  if (speculator_ != nullptr && speculator_->expects_drafts(streams())) return nullptr;

  planned_ = {};
  flights_.push_back({.streams = true});
  // What the step in flight starts from may be overwritten by the one after it.
  for (Share& share : flights_.front().shares) share.state.from = nullptr;
  for (Sequence& running : roster_.running()) running.state = nullptr;
  auto sequence = roster_.running().begin();
  int32_t outputs = 0;
  for (const Share& share : flights_.front().shares) {
    outputs += static_cast<int32_t>(share.output_rows);
    if (sequence == roster_.running().end() || sequence->id != share.id) continue;
    if (lacks_page(*sequence)) {
      const int64_t available = cache_.available_pages() - --lacking;
      cache_.grow(sequence->table, std::min(1 + roster_.spare_pages(*sequence), available));
    }
    sequence->rows = sequence->output_rows = goes_on(*sequence) ? 1 : 0;
    if (sequence->rows > 0) {
      const int64_t position = std::ssize(sequence->tokens);
      std::optional<OutputTask> task = sequence->task_at(position - 1);
      task->unseen = 1;
      append_row(*sequence, drawn_token(outputs - 1), position, task);
      close_rows(*sequence, position, states_ ? share.state.saves.back().slot : nullptr);
    }
    ++sequence;
  }
  return &planned_;
}

std::vector<RequestUpdate> Scheduler::commit(StepResult result, double cost) {
  Flight& flight = flights_.front();
  account(flight, cost);

  std::vector<RequestUpdate> updates;
  std::vector<Progress> all;
  int64_t row = 0;
  int64_t output = 0;
  for (Share& share : flight.shares) {
    StateUse state = std::move(share.state);
    const int64_t first_row = std::exchange(row, row + share.rows + share.nodes);
    const int64_t first_output = std::exchange(output, output + share.output_rows + share.nodes);
    check(output <= std::ssize(result.outputs), "every output row has a result");
    const auto from = all.empty() ? roster_.running().begin() : all.back().sequence;
    const auto sequence = std::ranges::find(from, roster_.running().end(), share.id, &Sequence::id);
    if (sequence == roster_.running().end()) continue;
    all.push_back({.sequence = sequence,
                   .first_row = first_row,
                   .first_output = first_output,
                   .rows = share.rows,
                   .state = std::move(state)});
    if (flight.chain_drafts) {
      // The last token of a reply needs no row.
      const int64_t nodes = std::min(share.nodes, sequence->reply_room() - 1);
      sequence->draft =
          DraftTree::chain_of(std::span(result.verified).subspan(first_row + 1, nodes));
    }
    take_outputs(all.back(), result, {first_output, first_output + share.output_rows}, updates);
    if (flight.chain_drafts && !all.back().ended) {
      speculator_->learn_chain(*sequence, std::ssize(all.back().path));
    }
  }
  if (speculator_ != nullptr && speculator_->follows_steps()) {
    flight.chain_drafts ? note_chain_ends(all) : let_drafters_follow(all);
  }
  for (Progress& progress : all) commit_rows(progress);
  if (states_) accept_drafts(all);
  for (const Progress& progress : all) {
    if (progress.ended) roster_.retire(progress.sequence);
  }
  roster_.count_step();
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

// Until its own prompt is read, or another that waits for its start could be.
int64_t Scheduler::rows_until_useful(const Sequence& sequence) const {
  int64_t rows = sequence.pending();
  for (const Sequence& follower : roster_.waiting()) {
    if (follower.leader != sequence.id || follower.led_tokens <= sequence.table.size) continue;
    rows = std::min(rows, std::ssize(follower.tokens) - sequence.table.size);
  }
  return rows;
}

std::vector<Sequence*> Scheduler::streams() {
  std::vector<Sequence*> streams;
  for (Sequence& sequence : roster_.running()) {
    if (sequence.streaming()) streams.push_back(&sequence);
  }
  return streams;
}

// Asks for places for that many rows after the stream's own, and returns how many it has. It takes
// only pages that no sequence holds.
int64_t Scheduler::reserve_places(Sequence& stream, int64_t nodes) {
  const int64_t size = std::ssize(stream.tokens);
  const int64_t lacking = pages_for(size + nodes) - std::ssize(stream.table.pages);
  if (lacking > 0 && cache_.available_pages() > 0) {
    const int64_t wanted = std::max(lacking, roster_.spare_pages(stream));
    cache_.grow(stream.table, std::min(wanted, cache_.available_pages()));
  }
  return std::min(nodes, std::ssize(stream.table.pages) * kPageSlots - size);
}

// Drafts leave half the room to any prompts, and at least a row to each.
void Scheduler::plan_drafts(Room& room) {
  const auto reserve = [&](Sequence& stream, int64_t nodes) {
    return reserve_places(stream, nodes);
  };
  const int64_t prompts = std::ranges::count(roster_.running(), 0, &Sequence::rows);
  const int64_t rows = std::min(room.rows, room.output_rows);
  speculator_->propose(streams(), prompts > 0 ? std::min(rows / 2, rows - prompts) : rows, reserve);
  for (const Sequence& sequence : roster_.running()) {
    room = {room.rows - sequence.draft.nodes(), room.output_rows - sequence.draft.nodes()};
  }
}

// The oldest prompt is sure of half the room, and the rest goes to the shortest first: neither a
// long prompt nor a short one can be starved. Returns whether there was any prompt to work on.
bool Scheduler::plan_prefill(Room room) {
  if (std::ranges::count(roster_.running(), 0, &Sequence::rows) == 0) return false;
  roster_.load_from_disk(kDiskBytesPerStep);
  std::vector<Sequence*> prompts;
  for (Sequence& sequence : roster_.running()) {
    if (sequence.rows == 0 && !sequence.loading) prompts.push_back(&sequence);
  }
  if (prompts.empty()) return true;

  const Room for_others{room.rows / 2, room.output_rows / 2};
  room = {room.rows - for_others.rows, room.output_rows - for_others.output_rows};
  take_rows(*prompts.front(), room);
  room = {room.rows + for_others.rows, room.output_rows + for_others.output_rows};
  order_prompts(prompts);
  for (Sequence* sequence : prompts) take_rows(*sequence, room);
  return true;
}

// The shortest of each group, then the second shortest of each, and so on. Those that are being
// scored come last, since one would take every output row.
void Scheduler::order_prompts(std::vector<Sequence*>& prompts) const {
  std::unordered_map<const Sequence*, int64_t> lengths;
  for (const Sequence* prompt : prompts) lengths[prompt] = rows_until_useful(*prompt);
  std::ranges::stable_sort(prompts, {}, [&](const Sequence* prompt) {
    return std::pair(prompt->lacks_scores(), lengths.at(prompt));
  });

  std::unordered_map<const SequenceGroup*, int64_t> before;
  std::unordered_map<const Sequence*, int64_t> ranks;
  for (const Sequence* prompt : prompts) ranks[prompt] = before[prompt->group.get()]++;
  std::ranges::stable_sort(prompts, {}, [&](const Sequence* prompt) {
    return std::pair(prompt->lacks_scores(), ranks.at(prompt));
  });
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
  if (sequence.draft.nodes() > 0) append_draft(sequence);
  close_rows(sequence, first, std::move(sequence.state));
}

void Scheduler::append_draft(const Sequence& sequence) {
  const DraftTree& draft = sequence.draft;
  OutputTask task = planned_.tasks.back();
  task.allowed = {};
  task.drafted = true;
  task.may_be_masked = sequence.constraint.has_value();
  for (int32_t row = 1; row <= draft.nodes(); ++row) {
    task.unseen = draft.depth(row);
    append_row(sequence, draft.tokens[row - 1], sequence.table.size + row, task);
  }
  if (!draft.is_chain()) planned_.step.branch(draft.parents);
}

void Scheduler::append_row(const Sequence& sequence, TokenId token, int64_t position,
                           const std::optional<OutputTask>& task) {
  Step& step = planned_.step;
  if (task) {
    planned_.tasks.push_back(*task);
    step.output_rows.push_back(static_cast<int32_t>(step.rows()));
  }
  step.tokens.push_back(token);
  step.positions.push_back(static_cast<int32_t>(position));
  step.slots.push_back(static_cast<int32_t>(sequence.table.slot(position)));
}

// Ends the sequence's part of the step, which starts at position `first`, from `state`.
void Scheduler::close_rows(Sequence& sequence, int64_t first, StateSlot state) {
  const Range positions{first, first + sequence.rows};
  close_share(sequence, positions.end + sequence.draft.nodes(), sequence.draft.nodes());
  if (!states_) return;
  flights_.back().shares.back().state =
      states_->plan(sequence, std::move(state), positions, planned_.step);
}

// The sequence's rows lie in the first `reach` places of its page table.
void Scheduler::close_share(Sequence& sequence, int64_t reach, int64_t nodes) {
  sequence.count_safe_step();
  Step& step = planned_.step;
  const std::vector pages = pool_pages(sequence.table, reach);
  step.pages.insert(step.pages.end(), pages.begin(), pages.end());
  step.row_offsets.push_back(static_cast<int32_t>(step.rows()));
  step.page_offsets.push_back(static_cast<int32_t>(step.pages.size()));
  if (!step.ancestors.empty()) step.ancestors.resize(step.rows());
  flights_.back().shares.push_back({sequence.id, sequence.rows, sequence.output_rows, nodes});
}

void Scheduler::account(const Flight& flight, double cost) {
  if (flight.prefill && flight.streams) {
    owed_to_streams_ += policy_.decode_share * cost;
  } else if (owed_to_streams_ > 0) {
    owed_to_streams_ -= (1 - policy_.decode_share) * cost;
  }
  if (speculator_ == nullptr || flight.prefill || !flight.streams) return;
  if (flight.chain_drafts) {
    return speculator_->measure_chains(std::ssize(flight.shares), *flight.chain_drafts, cost);
  }
  int64_t nodes = 0;
  for (const Share& share : flight.shares) nodes += share.nodes;
  speculator_->measure(std::ssize(flight.shares), nodes, cost);
}

// Follows the sequence's tree from its root, for as long as a child has the token that was sampled.
void Scheduler::take_outputs(Progress& progress, StepResult& result, Range outputs,
                             std::vector<RequestUpdate>& updates) {
  Sequence& sequence = *progress.sequence;
  int64_t end = sequence.table.size + progress.rows;
  progress.proven = sequence.task_at(end - 1).has_value();
  const auto advance = [&](std::span<std::optional<ScoredToken>> taken) {
    progress.non_finite =
        !std::ranges::all_of(taken, [](const auto& output) { return output.has_value(); });
    updates.push_back(progress.non_finite ? RequestUpdate{.id = sequence.id, .non_finite = true}
                                          : sequence.advance(end, taken));
    progress.ended = updates.back().ends();
  };
  advance(std::span(result.outputs).subspan(outputs.begin, outputs.size()));
  progress.read_prompt = updates.back().cached_tokens.has_value();
  if (sequence.draft.nodes() == 0) return;

  for (std::optional<int32_t> row = 0; !progress.ended;) {
    row = sequence.draft.child(*row, sequence.tokens.back());
    if (!row) break;
    progress.path.push_back(*row);
    std::optional<ScoredToken> output =
        result.sample_drafted(outputs.begin + *row, sequence.task_at(end++).value());
    advance({&output, 1});
  }
  ++speculation_.drafts;
  speculation_.draft_tokens += sequence.draft.nodes();
  speculation_.accepted_tokens += std::ssize(progress.path);
}

// No step is planned ahead of one that drafters follow, so planned_ is still this one.
void Scheduler::let_drafters_follow(std::span<const Progress> all) {
  const Step& step = planned_.step;
  if (step.rows() == 0) return;
  VerifiedStep verified{.step = step, .next_tokens = std::vector<TokenId>(step.rows())};
  for (const Progress& progress : all) {
    const Sequence& sequence = *progress.sequence;
    const auto take_row = [&](int64_t row) {
      const int64_t next = step.positions[row] + 1;
      if (next < std::ssize(sequence.tokens)) verified.next_tokens[row] = sequence.tokens[next];
      if (next + 1 == std::ssize(sequence.tokens)) verified.ends.push_back({sequence.id, row});
    };
    for (int64_t row = 0; row < progress.rows; ++row) take_row(progress.first_row + row);
    for (const int32_t row : progress.path) take_row(progress.first_row + row);
  }
  speculator_->follow(verified);
}

// The accepted rows of a tree close up behind its root. The others stay past the end of the table.
void Scheduler::commit_rows(Progress& progress) {
  Sequence& sequence = *progress.sequence;
  PageTable& table = sequence.table;
  StateUse state = std::move(progress.state);
  if (progress.non_finite) {
    if (states_) states_->forget_path(sequence);
    return cache_.forget_unproven(table);
  }
  int64_t end = table.size + progress.rows;
  for (const int32_t row : progress.path) {
    if (table.size + row != end) cache_.copy_entries(table, table.size + row, end);
    ++end;
  }
  cache_.commit(table, std::span(sequence.tokens).first(end), progress.proven);
  // A sequence holds only a state that is at its table's end, whatever may fail after this.
  if (states_)
    (progress.path.empty() ? sequence.state : progress.root_state) =
        states_->commit(sequence, std::move(state));
  if (disk_ != nullptr && progress.read_prompt)
    disk_->save_whole_blocks(table.scope, sequence.computed());
}

// The tables have the accepted rows already, and the states are still those after each root.
void Scheduler::accept_drafts(std::span<Progress> all) {
  states_->begin_step(running());
  Step step;
  std::vector<std::pair<Sequence*, StateUse>> uses;
  for (Progress& progress : all) {
    if (!progress.root_state) continue;
    Sequence& sequence = *progress.sequence;
    const Range positions{sequence.table.size - std::ssize(progress.path), sequence.table.size};
    step.add_sequence(pool_pages(sequence.table, positions.end),
                      sequence.computed().subspan(positions.begin),
                      static_cast<int32_t>(positions.begin), kNoState);
    for (const int32_t row : progress.path) {
      step.output_rows.push_back(static_cast<int32_t>(progress.first_output + row));
    }
    uses.emplace_back(&sequence,
                      states_->plan(sequence, std::move(progress.root_state), positions, step));
  }
  if (uses.empty()) return;
  states_->cache().memory().accept_drafts(step);
  for (auto& [sequence, use] : uses) sequence->state = states_->commit(*sequence, std::move(use));
}

}  // namespace tacit
