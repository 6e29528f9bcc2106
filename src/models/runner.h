#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/step.h"
#include "base/arithmetic.h"

namespace tacit {

class Backend;
class ExpertBalancer;
class ModelSource;
class Ops;
class Transformer;
struct ChainPasses;
struct Chains;
struct ExpertLoad;
struct Rows;

// The most that a Step may hold.
using StepLimits = StepShape;

// What a model keeps for its sequences.
struct PoolSizes {
  // NOLINTNEXTLINE(google-explicit-constructor): one sequence needs only a number of pages.
  PoolSizes(int64_t kv_pages = 0, int64_t state_slots = 1) : pages(kv_pages), states(state_slots) {}

  int64_t pages;   // of the KV cache
  int64_t states;  // slots of recurrent state, if the model has any
};

// A model on a back end, with its weights, activations and cache: a Step in, logits out.
// Where the back end is one of several ranks, it has that rank's share, and all must call load(),
// start() and run() in step. Each then gets the same logits.
class ModelRunner {
 public:
  // Checks every tensor's name and shape, and that the back end has every op. Reads no matrix.
  // `source` need not outlive the call.
  ModelRunner(const ModelSource& source, std::unique_ptr<Backend> backend, StepLimits limits);
  ~ModelRunner();

  // Over all layers and streams.
  int64_t cache_bytes_per_slot() const;

  // The memory that the weights take once loaded.
  int64_t weight_bytes() const;

  // For a draft model: has load() prepare chained steps with each of `lengths` drafts, if the back
  // end has DraftChains. The runner adds the target's pass.
  void declare_chains(std::vector<int32_t> lengths, ChainPasses passes);

  // Reads the weights and reserves the pools, which take memory only as they are
  // used. Call it once, before run(). `progress` is told the fraction done.
  void load(PoolSizes pools, const std::function<void(double)>& progress = {});

  // For what needs no model: the cache's slots, and sizes.
  Backend& backend() const { return *backend_; }

  // For a draft model to build on.
  Transformer& model() const { return *model_; }
  StepLimits limits() const { return limits_; }

  // Whether the ranks share out the rows of its largest steps.
  bool splits_rows() const { return with_split(limits_).split; }

  // Whether it also runs those steps as two micro-batches.
  bool overlaps_exchanges() const;

  // Enqueues a step, and returns where in the back end's memory its logits will be. Only the output
  // rows in `read`, by default all, may be read there. The token drawer can take any.
  Rows start(const Step& step, std::optional<Range> read = {});

  // As DraftChains::start().
  void start_chains(const Step& roots, const Chains& chains);

  // Enqueues Transformer::accept().
  void accept(const Step& step);

  // Returns [step.output_rows.size()][vocabulary] logits, valid until the next call.
  std::span<const float> run(const Step& step);

  // The same op by op through `ops`, which must pass every call on to backend().
  std::span<const float> run(const Step& step, Ops& ops);

  // Null if the model has no routed experts. Waits for the steps that have been started.
  std::shared_ptr<const ExpertLoad> expert_load();

 private:
  StepShape with_split(StepShape shape) const;
  void check_limits(const Step& step) const;
  void prepare_for(const Step& step);

  StepLimits limits_;
  std::unique_ptr<Backend> backend_;
  int64_t least_split_rows_;
  std::unique_ptr<Transformer> model_;
  std::unique_ptr<ExpertBalancer> balancer_;  // null without routed experts
  std::function<void()> record_chains_;       // until load()
};

}  // namespace tacit
