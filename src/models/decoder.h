#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "models/residual.h"
#include "models/sublayers.h"

namespace tacit {

// A run of decoder layers. Each is a mixer and a feed-forward, which take the normed residual and
// add their results to it.
class Decoder {
 public:
  struct Setup {
    int64_t first_number = 0;  // of the layers in the model's files
    Rows normed;               // scratch, with as many rows as a mixer will take
    int64_t feed_forward_rows = 0;
    int64_t output_rows = 0;
    int64_t own_rows = 0;  // the most that this rank takes, if the ranks may share out rows
    ExpertTracking tracking = ExpertTracking::kOff;
    Residual* residual = nullptr;  // must outlive the decoder
  };

  Decoder(const ModelConfig& config, const Weights& weights, std::span<const LayerConfig> layers,
          const Setup& setup);

  int64_t size() const { return std::ssize(layers_); }

  // `layer` counts from 0.
  void mix(Ops& ops, int64_t layer, Rows residual) const;
  void feed_forward(Ops& ops, int64_t layer, Rows residual) const;

  // The same for a micro-batch whose rows the ranks share out, in the stages that its exchanges lie
  // between. The first and third start gathers, and the others join them. `own` is the residual of
  // this rank's rows, and `parts`, to which the last adds, has all of them.
  void start_mixing(Ops& ops, int64_t layer, const BatchRows& batch, Rows own) const;
  void finish_mixing(Ops& ops, int64_t layer, const BatchRows& batch, Rows own) const;
  void start_feed_forward(Ops& ops, int64_t layer, const BatchRows& batch, Rows own) const;
  void finish_feed_forward(Ops& ops, int64_t layer, const BatchRows& batch, Rows parts) const;

  // May come before mix(): guesses the layer's experts from the residual as it is before the mixer,
  // if the back end would start to read them.
  void expect_experts(Ops& ops, int64_t layer, Rows residual) const;

  // In place of mix() and feed_forward(), where only later steps need the layer.
  void write_cache(Ops& ops, int64_t layer, Rows residual) const;

  // As those of Mixers. The first follows mix(), and the second is for all the layers.
  void keep_outputs(Ops& ops, int64_t layer, StepShape shape) const;
  void accept(Ops& ops, int64_t rows) const;

  // Null if no layer has any.
  RoutedExperts* routed_experts();

 private:
  template <class Kind>
  struct Half {
    const Kind* sublayers = nullptr;
    int64_t index = 0;
    int64_t connection = 0;  // to the residual
  };

  struct Layer {
    Half<Mixers> mixer;
    Half<FeedForwards> feed_forward;
    std::optional<int64_t> ngrams;  // its index among the layers that have them
  };

  template <class Kind>
  Rows input_of(Ops& ops, const Half<Kind>& half, Rows residual) const;

  template <class Kind>
  void run(Ops& ops, const Half<Kind>& half, Rows residual) const;

  Rows normed_;
  const Residual& residual_;
  std::unique_ptr<Mixers> ngrams_;  // null if no layer has any
  std::map<MixerKind, std::unique_ptr<Mixers>> mixers_;
  std::map<FeedForwardKind, std::unique_ptr<FeedForwards>> feed_forwards_;
  std::vector<Layer> layers_;
};

}  // namespace tacit
