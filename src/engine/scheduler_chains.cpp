// The scheduler's chained steps.

#include <algorithm>

#include "engine/sampler.h"
#include "engine/scheduler.h"
#include "engine/speculation/speculator.h"

namespace tacit {
namespace {

// The last token of a reply needs no row.
int64_t end_of_rows(const Sequence& stream) {
  return std::ssize(stream.tokens) + stream.reply_room() - 1;
}

Chain chain_for(const Sequence& stream, int64_t source) {
  const SamplingParams& sampling = stream.request.sampling;
  return {.draw = draw_of({.sampling = &sampling}, /*vocabulary=*/INT32_MAX),
          .seed = sampling.seed.value(),
          .source = static_cast<int32_t>(source),
          .end = static_cast<int32_t>(end_of_rows(stream))};
}

}  // namespace

// Whether the next step has only streams, and the device can sample them all.
bool Scheduler::may_chain() const {
  const auto allows_it = [&](const Sequence& sequence) {
    return sequence.streaming() ? sequence.always_plain()
                                : sequence.pending() > 1 && owed_to_streams_ > 0;
  };
  return speculator_ != nullptr && std::ranges::all_of(roster_.running(), allows_it) &&
         std::ranges::any_of(roster_.running(), &Sequence::streaming);
}

// It is not planned if every stream might end in the step in flight, as it would delay what comes
// next for nothing.
const PlannedStep* Scheduler::plan_chains_ahead() {
  const Flight& flight = flights_.front();
  const int64_t unseen = 1 + flight.chain_drafts.value();
  std::vector<Sequence*> going_on;
  std::vector<TokenId> roots;
  auto share = flight.shares.begin();
  for (Sequence& sequence : roster_.running()) {
    share = std::ranges::find(share, flight.shares.end(), sequence.id, &Share::id);
    if (share == flight.shares.end()) return nullptr;
    if (sequence.reply_room() <= 1) continue;
    going_on.push_back(&sequence);
    roots.push_back(drawn_token(static_cast<int32_t>(share - flight.shares.begin())));
  }
  const auto is_sure_to = [&](const Sequence* stream) { return stream->reply_room() > unseen; };
  const bool planned =
      std::ranges::any_of(going_on, is_sure_to) && plan_chains(going_on, roots, unseen);
  return planned ? &planned_ : nullptr;
}

// Returns whether it has planned a step. `roots` name the streams' tokens if a step in flight will
// give each up to `unseen` more, and are empty otherwise.
bool Scheduler::plan_chains(std::span<Sequence* const> streams, std::span<const TokenId> roots,
                            int64_t unseen) {
  const std::optional<int32_t> drafts =
      speculator_->choose_chains(streams, std::min(limits_.rows, limits_.output_rows));
  if (!drafts) return false;
  const auto places_for = [&](const Sequence& stream) {
    return std::min(unseen + *drafts, stream.reply_room() - 1);
  };
  for (Sequence* stream : streams) {
    if (reserve_places(*stream, places_for(*stream)) < places_for(*stream)) return false;
  }

  planned_ = {.chains = Chains{.drafts = *drafts}};
  flights_.push_back({.streams = true, .chain_drafts = drafts});
  for (size_t i = 0; i < streams.size(); ++i) {
    Sequence& stream = *streams[i];
    append_row(stream, roots.empty() ? stream.tokens.back() : roots[i], stream.table.size, {});
    close_share(stream, std::ssize(stream.tokens) + places_for(stream), *drafts);
    planned_.chains->sequences.push_back(
        chain_for(stream, speculator_->end_row(stream.id).value()));
  }
  return true;
}

// So that any kind of step can come next.
void Scheduler::note_chain_ends(std::span<const Progress> all) {
  const Step no_rows;
  VerifiedStep verified{.step = no_rows};
  for (const Progress& progress : all) {
    verified.ends.push_back(
        {progress.sequence->id, progress.first_row + std::ssize(progress.path)});
  }
  speculator_->follow(verified);
}

}  // namespace tacit
