#pragma once

#include <array>
#include <atomic>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "backend/cpu/matrix_reader.h"
#include "backend/cpu/packed_matrix.h"
#include "backend/recent_experts.h"

namespace tacit::cpu {

// RAM as a cache of the routed experts in the files, for layers that it cannot hold whole. A miss
// is read in the background. It then takes the slot of an expert with less recent use, or is
// multiplied from its buffer and forgotten.
//
// A layer's misses are read in this order, and must be fetched in it: the gate and up matrices of
// each, by its number, and then their down matrices.
class ExpertCache {
 public:
  enum class Part { kGateAndUp, kDown };

  explicit ExpertCache(ThreadTeam& team) : team_(team) {}

  // Takes all the matrices once they are loaded, and what they were loaded by.
  void take_over(std::span<PackedMatrix* const> matrices, std::span<const Residence> residences);

  bool is_in_use() const { return !layers_.empty(); }
  bool serves(const GatedMlp& experts) const { return layers_.contains(experts.gate); }

  // Starts to read what a step is likely to miss, if uses[e] of its tokens go to expert e.
  void expect(const GatedMlp& experts, std::span<const int32_t> uses);

  // The same once that is known. The calls below are then for this layer.
  void begin(const GatedMlp& experts, std::span<const int32_t> uses, int64_t tokens);

  bool is_resident(int64_t expert, Part part) const;

  // Whether fetch() would return without waiting.
  bool is_at_hand(int64_t expert, Part part) const;

  // Makes the part's strips readable until release(). Throws an Error that names the file if it
  // cannot be read.
  void fetch(int64_t expert, Part part);
  void release(int64_t expert, Part part);

  // Ends all loans and reads, as is needed before a matrix's tensor is replaced.
  void settle();

  // Any thread may call it.
  std::optional<ExpertTraffic> traffic() const;

 private:
  struct Layer {
    std::span<PackedMatrix* const> stacks_of(Part part) const {
      return part == Part::kDown ? std::span(stacks).last(1) : std::span(stacks).first(2);
    }

    std::array<PackedMatrix*, kStacksInExpertLayer> stacks;
    RecentExperts policy;
  };

  void read_misses(const Layer& layer, std::span<const int32_t> uses);
  void end_loans();

  ThreadTeam& team_;
  std::map<const Matrix*, Layer> layers_;  // by the gate
  Layer* current_ = nullptr;
  std::optional<MatrixReader> reader_;
  std::atomic<int64_t> hits_ = 0;
  std::atomic<int64_t> misses_ = 0;
};

}  // namespace tacit::cpu
