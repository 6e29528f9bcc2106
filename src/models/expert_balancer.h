#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "models/expert_load.h"
#include "models/routed_experts.h"

namespace tacit {

// Keeps the totals of a model's use of its experts and, if the back end asks for balance, moves
// them between steps. Every rank routes every row, so each knows the load of all.
class ExpertBalancer {
 public:
  explicit ExpertBalancer(RoutedExperts& experts);

  // Waits for the steps that have been started.
  std::shared_ptr<const ExpertLoad> load();

  // On every rank. At most one layer changes, so that no step waits long.
  void before_step();

 private:
  void collect_counts();
  void begin_round();
  void plan_next_layer();
  void move_planned_layer();

  RoutedExperts& experts_;
  const Parallelism& parallelism_;

  ExpertLoad load_;
  std::vector<uint32_t> collected_;    // [layers][places]: the back end's counts when last read
  std::vector<double> recent_ranks_;   // [layers][ranks]
  std::vector<int64_t> round_tokens_;  // load_.tokens when the last round began
  std::vector<double> recent_tokens_;  // [layers][experts], as of then

  // A round takes the layers in turn. It plans one before a step, and moves it before the next.
  int64_t steps_since_round_ = 0;
  int64_t layer_ = 0;
  std::optional<ExpertPlacement> planned_;
};

}  // namespace tacit
