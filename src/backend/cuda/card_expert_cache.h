#pragma once

#include <array>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "backend/cuda/gpu_matrix.h"
#include "backend/cuda/uploader.h"
#include "backend/recent_experts.h"

namespace tacit::cuda {

// Rows of a stack's matrices, which are those of `experts` in that order, from the host's back end.
void read_host_rows(const GpuMatrix& stack, std::span<const int32_t> experts, Range rows,
                    std::byte* out);

// The card as a cache of the routed experts in RAM. Each expert of such a layer has a place, and
// those in the first places are on the card. A miss runs on the host, which is quicker than to
// fetch it, so experts change places only between steps, and only after a lasting change in their
// use.
class CardExpertCache {
 public:
  using Stacks = std::array<const GpuMatrix*, kStacksInExpertLayer>;

  // For a loaded layer, of which the host holds every expert.
  void add_layer(Stream& stream, Stacks stacks);

  // On the card, [experts]. Null for any other layer, whose places are the experts' own numbers.
  const int32_t* places_of(const Matrix& gate) const;

  // The expert in each place, as of the work that is enqueued next.
  std::vector<int32_t> experts_by_place(const Matrix& gate) const;

  // Takes a step's choices in a layer, and their places. Any thread may call it.
  void note(const Matrix& gate, std::span<const int32_t> experts, std::span<const int32_t> places,
            int64_t tokens);

  // Enqueues one swap, if any is worth its copy. The layers take turns.
  void swap_experts(Stream& stream, Uploader& uploader);

  std::optional<ExpertTraffic> traffic() const;

 private:
  struct Layer {
    Stacks stacks;
    RecentExperts policy;
    std::vector<int32_t> places;
    std::vector<int32_t> experts;  // by place
    Memory places_on_card;
  };

  static void swap(Stream& stream, Uploader& uploader, Layer& layer, RecentExperts::Swap swap);

  std::map<const Matrix*, Layer> layers_;  // by the gate
  const Matrix* last_tried_ = nullptr;
  mutable std::mutex mutex_;  // for the policies and the traffic
  ExpertTraffic traffic_;
};

}  // namespace tacit::cuda
