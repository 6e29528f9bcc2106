#include "engine/speculation/speculator.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <exception>
#include <functional>
#include <numeric>
#include <utility>

#include "backend/device_lost.h"
#include "base/log.h"
#include "engine/stopwatch.h"

namespace tacit {
namespace {

constexpr int64_t kDefaultMostNodes = 31;

// The share of the time that goes to a model whose drafts have not paid, to see if they would now.
constexpr double kTrialShare = 0.01;

// A step that the host drafts for overlaps no other, and a model follows it op by op. It must
// promise this much more than a chained step. An estimate.
constexpr double kHostStepCost = 1.15;

double probability_of(const Draft& draft, int32_t node) {
  return node == kRoot ? 1 : draft.nodes[node].probability;
}

double best_probability(const Draft* draft) {
  return draft == nullptr || draft->nodes.empty() ? 0 : draft->nodes.front().probability;
}

// The tokens that the nodes are expected to give, beyond `price` for each. Where that is nothing,
// the best node decides.
std::pair<double, double> worth(const Draft& draft, double price) {
  double surplus = 0;
  for (const DraftNode& node : draft.nodes) surplus += std::max(node.probability - price, 0.0);
  return {surplus, best_probability(&draft)};
}

// Likeliest first, and so each after its parent.
std::vector<int32_t> best_nodes(const Draft& draft) {
  std::vector<int32_t> nodes(draft.nodes.size());
  std::iota(nodes.begin(), nodes.end(), 0);
  std::ranges::stable_sort(nodes, std::greater(),
                           [&](int32_t node) { return draft.nodes[node].probability; });
  nodes.resize(std::min(std::ssize(nodes), draft.most_nodes));
  return nodes;
}

void move_tip(Draft& draft) {
  draft.expanded.push_back(draft.tip);
  draft.tip = kRoot;
  for (int32_t node = 0; node < std::ssize(draft.nodes); ++node) {
    const bool better =
        draft.tip == kRoot || probability_of(draft, node) > probability_of(draft, draft.tip);
    if (better && std::ranges::count(draft.expanded, node) == 0) draft.tip = node;
  }
  if (draft.tip == kRoot) draft.open = false;
}

}  // namespace

Speculator::Speculator(Drafters drafters, SpeculationPolicy policy, std::vector<ChainShape> chains)
    : policy_(policy), chains_(std::move(chains)) {
  for (auto& drafter : drafters) sources_.push_back({.drafter = std::move(drafter)});
}

void Speculator::propose(std::span<Sequence* const> streams, int64_t rows, Reserve reserve) {
  const Stopwatch stopwatch;
  for (Stream& stream : plan(sources_, streams, rows, reserve).streams) {
    if (stream.chosen.empty()) continue;
    stream.chosen.resize(reserve(*stream.sequence, std::ssize(stream.chosen)));
    stream.sequence->draft = tree_of(stream);
  }
  drafting_seconds_ = stopwatch.seconds();
}

// Drafts are made from the tokens that are known, one step behind. They also teach the estimates.
bool Speculator::expects_drafts(std::span<Sequence* const> streams) {
  if (follows_steps()) return true;
  return std::ranges::any_of(plan_without_models(streams, INT32_MAX).streams,
                             [](const Stream& stream) { return !stream.chosen.empty(); });
}

void Speculator::measure(int64_t streams, int64_t nodes, double seconds) {
  costs_for(streams).step.learn(streams, nodes, seconds - std::exchange(drafting_seconds_, 0));
}

std::optional<int32_t> Speculator::choose_chains(std::span<Sequence* const> streams, int64_t rows) {
  std::vector<double> acceptances;
  for (const Sequence* stream : streams) {
    if (!end_row(stream->id)) return std::nullopt;
    acceptances.push_back(sources_.back().acceptance_for(*stream).of_best_child());
  }
  const std::optional choice = chains_.choose(acceptances, rows);
  if (!choice) return std::nullopt;
  // Only asking must not change what the host's drafts are thought to give.
  const double expected_speedup = speedup_;
  const double rival = plan_without_models(streams, rows - std::ssize(streams)).speedup;
  speedup_ = expected_speedup;
  if (rival > kHostStepCost * std::max(choice->speedup, 1.0)) return std::nullopt;
  return choice->drafts;
}

void Speculator::measure_chains(int64_t streams, int32_t drafts, double seconds) {
  chains_.measure(streams, drafts, seconds);
}

void Speculator::learn_chain(const Sequence& stream, int64_t accepted) {
  sources_.back().acceptance_for(stream).learn_chain(stream.draft.nodes(), accepted);
}

bool Speculator::follows_steps() const {
  return std::ranges::any_of(sources_,
                             [](const Source& source) { return source.drafter->runs_model(); });
}

void Speculator::follow(const VerifiedStep& verified) {
  for (const Source& source : sources_) source.drafter->follow(verified);
}

void Speculator::forget(RequestId id) {
  for (Source& source : sources_) {
    source.drafts.erase(id);
    source.drafter->forget(id);
  }
}

Speculator::Costs& Speculator::costs_for(int64_t streams) {
  const auto least = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(streams)));
  return costs_.try_emplace(least, Costs{StepCost(least)}).first->second;
}

Speculator::Plan Speculator::plan_without_models(std::span<Sequence* const> sequences,
                                                 int64_t rows) {
  const auto models = std::ranges::find_if(
      sources_, [](const Source& source) { return source.drafter->runs_model(); });
  return plan({sources_.begin(), models}, sequences, rows,
              [](Sequence& /*sequence*/, int64_t nodes) { return nodes; });
}

Speculator::Plan Speculator::plan(std::span<Source> sources, std::span<Sequence* const> sequences,
                                  int64_t rows, Reserve reserve) {
  if (sources.empty() || sequences.empty() || rows == 0) return {};
  std::vector<Stream> streams;
  for (Sequence* sequence : sequences) streams.push_back({sequence});
  const double price = costs_for(std::ssize(streams)).step.per_node() * speedup_;
  for (Source& source : sources) {
    std::vector<Draft*> drafts;
    for (const Sequence* sequence : sequences) {
      drafts.push_back(&begin_draft(source, *sequence, rows));
    }
    if (source.drafter->runs_model()) {
      try {
        grow_while_it_pays(source, streams, drafts, reserve);
      } catch (const DeviceLost&) {
        throw;
      } catch (const std::exception& error) {
        // It wrote only past the end of each table, so the step can go on with the nodes so far.
        static std::atomic_flag warned;
        if (!warned.test_and_set()) {
          log::warning("a drafter failed, which changes no reply: {}", error.what());
        }
      }
    } else {
      grow(source, drafts);
    }
    for (size_t i = 0; i < streams.size(); ++i) {
      const Draft*& best = streams[i].draft;
      if (best == nullptr || worth(*drafts[i], price) > worth(*best, price)) best = drafts[i];
    }
  }
  const double speedup = choose_nodes(streams, rows);
  return {std::move(streams), speedup};
}

// First scores the sequence's last draft against the tokens that have come since.
Draft& Speculator::begin_draft(Source& source, const Sequence& sequence, int64_t rows) const {
  Draft& draft = source.drafts[sequence.id];
  source.acceptance_for(sequence).learn(draft.nodes,
                                        std::span(sequence.tokens).subspan(draft.known_tokens));
  // The last token of a reply needs no row.
  const int64_t nodes = policy_.nodes.value_or(kDefaultMostNodes);
  draft = {.sequence = &sequence,
           .known_tokens = std::ssize(sequence.tokens),
           .most_nodes = std::min({nodes, rows, sequence.reply_room() - 1}),
           .most_children = policy_.children};
  return draft;
}

void Speculator::grow(Source& source, std::span<Draft* const> drafts) {
  source.drafter->grow(drafts);
  for (Draft* draft : drafts) {
    const Acceptance& acceptance = source.acceptance_for(*draft->sequence);
    for (DraftNode& node : draft->nodes) {
      node.probability =
          static_cast<float>(probability_of(*draft, node.parent)) * acceptance.of(node.confidence);
    }
  }
}

// Each pass of the model extends the drafts that are promising, if together they repay its time.
void Speculator::grow_while_it_pays(Source& source, std::span<const Stream> streams,
                                    std::span<Draft* const> drafts, Reserve reserve) {
  const int64_t count = std::ssize(streams);
  Costs& costs = costs_for(count);
  const double pass_steps = costs.step.plain() > 0 ? costs.pass_seconds / costs.step.plain() : 0;
  const double pass_price =
      policy_.fixes_size() ? 0 : pass_steps * speedup_ * static_cast<double>(count);
  // One slow pass, such as the first, must not put off the next trial for long.
  const double trial_steps = std::min(pass_steps, 1.0);
  trial_budget_ += kTrialShare;

  for (int64_t pass = 0;; ++pass) {
    const bool regardless = pass == 0 && (policy_.always || trial_budget_ >= trial_steps);
    std::vector<Draft*> growing;
    double gain = 0;
    for (int64_t i = 0; i < count; ++i) {
      Draft& draft = *drafts[i];
      if (!draft.open || std::ssize(draft.expanded) != pass || pass >= draft.most_nodes) continue;
      const double promise =
          probability_of(draft, draft.tip) * source.acceptance_for(*draft.sequence).of_best_child();
      const double rival = pass == 0 ? best_probability(streams[i].draft) : 0;
      const double surplus = promise - std::max(least_useful(draft, count), rival);
      if ((surplus > 0 || regardless) && reserve(*streams[i].sequence, pass + 1) > pass) {
        growing.push_back(&draft);
        gain += surplus;
      }
    }
    if (growing.empty() || (gain <= pass_price && !regardless)) return;

    const Stopwatch stopwatch;
    grow(source, growing);
    for (Draft* draft : growing) move_tip(*draft);
    const double seconds = stopwatch.seconds();
    const bool slower = costs.pass_seconds > 0 && seconds > costs.pass_seconds;
    costs.pass_seconds = slower ? std::min(seconds, 1.1 * costs.pass_seconds) : seconds;
    trial_budget_ = 0;
  }
}

// The probability below which another node of the draft would not be verified.
double Speculator::least_useful(const Draft& draft, int64_t streams) {
  const double price = policy_.fixes_size() ? 0 : costs_for(streams).step.per_node() * speedup_;
  if (std::ssize(draft.nodes) < draft.most_nodes) return price;
  return std::max(price, probability_of(draft, best_nodes(draft).back()));
}

// Returns the speed-up that they are expected to give.
double Speculator::choose_nodes(std::span<Stream> streams, int64_t rows) {
  struct Offer {
    bool required = false;
    double probability = 0;
    Stream* stream = nullptr;
    int32_t node = 0;
  };
  std::vector<Offer> offers;
  for (Stream& stream : streams) {
    bool required = policy_.always;
    for (const int32_t node : best_nodes(*stream.draft)) {
      offers.push_back({required, probability_of(*stream.draft, node), &stream, node});
      required = policy_.fixes_size();
    }
  }
  std::ranges::stable_sort(offers, std::greater(), [](const Offer& offer) {
    return std::pair(offer.required, offer.probability);
  });
  offers.resize(std::min(std::ssize(offers), rows));

  // In a plain step, each stream gets one token for one unit of time.
  const double per_node = costs_for(std::ssize(streams)).step.per_node();
  auto tokens = static_cast<double>(streams.size());
  double time = tokens;
  for (const auto& [required, probability, stream, node] : offers) {
    if (!required && probability * time <= per_node * tokens) break;
    stream->chosen.push_back(node);
    tokens += probability;
    time += per_node;
  }
  speedup_ += (std::max(tokens / time, 1.0) - speedup_) / 8;
  return tokens / time;
}

// Depth first, so that the likeliest path lies where it will stay if it is accepted.
DraftTree Speculator::tree_of(const Stream& stream) {
  DraftTree tree;
  const auto add_below = [&](const auto& self, int32_t parent, int32_t parent_row) -> void {
    for (const int32_t node : stream.chosen) {
      if (stream.draft->nodes[node].parent != parent) continue;
      tree.tokens.push_back(stream.draft->nodes[node].token);
      tree.parents.push_back(parent_row);
      self(self, node, static_cast<int32_t>(tree.nodes()));
    }
  };
  add_below(add_below, kRoot, 0);
  return tree;
}

}  // namespace tacit
