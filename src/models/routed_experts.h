#pragma once

#include <array>
#include <span>
#include <vector>

#include "models/expert_placement.h"
#include "models/weights.h"

namespace tacit {

// Whether a model's use of its experts is counted, and balanced if the back end asks for that.
enum class ExpertTracking { kOff, kOn };

// The routed experts of some layers of a model, as far as this rank holds them: some whole experts,
// or else the same part of every one's width.
class RoutedExperts {
 public:
  struct Layer {
    int64_t number = 0;
    GatedMlp stacks;  // null if this rank has no part of them
    ExpertPlaces places;
    ExpertPlacement placement;  // as for one rank, unless ranks hold whole experts

    // Only for whole experts.
    std::array<Tensor, 3> sources;  // every expert's gate, up and down
    int32_t* table = nullptr;
  };

  // `config` has experts.
  RoutedExperts(const ModelConfig& config, const Weights& weights, LayerNumbers numbers,
                ExpertTracking tracking);

  const std::vector<Layer>& layers() const { return layers_; }
  Backend& backend() const { return backend_; }

  // [layers][places], as ExpertPlaces::counts. It is a read from the back end.
  std::span<const uint32_t> read_counts() const;

  // Starts reading from the disk what this rank would need for move().
  void prefetch(int64_t index, const ExpertPlacement& next) const;

  // Between steps, on every rank. `next` has the same places as the layer's placement.
  void move(int64_t index, const ExpertPlacement& next);

 private:
  void declare_whole(Layer& layer, const Weights& weights, const ModelConfig& config) const;
  Range own_places(const ExpertPlacement& placement) const;
  Tensor own_stack(const Tensor& source, const ExpertPlacement& placement) const;
  std::vector<int64_t> arrivals(const Layer& layer, const ExpertPlacement& next) const;
  void write_table(const Layer& layer) const;

  Backend& backend_;
  std::vector<Layer> layers_;
  std::span<uint32_t> counts_;
};

}  // namespace tacit
