#include "backend/cuda/card_expert_cache.h"

#include <numeric>
#include <utility>

#include "backend/host_backend.h"
#include "checkpoint/slicing.h"

namespace tacit::cuda {
namespace {

// A copy passes through RAM three times and then crosses the bus, where a miss reads RAM once. It
// pays only over some hundred steps, so uses fade slowly.
constexpr float kMissesWorthACopy = 8;
constexpr float kCardFading = 0.995F;

std::vector<int32_t> first_numbers(int64_t count) {
  std::vector<int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

template <class T>
void copy_array(Stream& stream, const T* to, const std::vector<T>& values) {
  stream.copy(const_cast<T*>(to), values.data(), std::ssize(values) * int64_t{sizeof(T)});
}

}  // namespace

void read_host_rows(const GpuMatrix& stack, std::span<const int32_t> experts, Range rows,
                    std::byte* out) {
  const HostMatrix& source = on_host(*stack.on_host);
  for_each_matrix(rows.begin, rows.size(), stack.outputs,
                  [&](int64_t index, Range own, int64_t before) {
                    source.read_rows(experts[index] * stack.outputs + own.begin, own.size(),
                                     out + before * source.row_bytes);
                  });
}

void CardExpertCache::add_layer(Stream& stream, Stacks stacks) {
  const GpuMatrix& gate = *stacks[0];
  Layer layer{.stacks = stacks,
              .policy = RecentExperts(gate.count, {0, gate.resident}, gate.resident, kCardFading),
              .places = first_numbers(gate.count),
              .experts = first_numbers(gate.count),
              .places_on_card = Memory(gate.count * int64_t{sizeof(int32_t)})};
  copy_array(stream, layer.places_on_card.data<int32_t>(), layer.places);
  layers_.emplace(&gate, std::move(layer));
}

const int32_t* CardExpertCache::places_of(const Matrix& gate) const {
  const auto found = layers_.find(&gate);
  return found != layers_.end() ? found->second.places_on_card.data<int32_t>() : nullptr;
}

std::vector<int32_t> CardExpertCache::experts_by_place(const Matrix& gate) const {
  const auto found = layers_.find(&gate);
  return found != layers_.end() ? found->second.experts : first_numbers(gate.count);
}

void CardExpertCache::note(const Matrix& gate, std::span<const int32_t> experts,
                           std::span<const int32_t> places, int64_t tokens) {
  const auto found = layers_.find(&gate);
  if (found == layers_.end()) return;
  const std::vector<int32_t> uses_of_places = count_uses(places, gate.count);
  const std::scoped_lock lock(mutex_);
  found->second.policy.note(count_uses(experts, gate.count), tokens);
  for (int64_t place = 0; place < gate.count; ++place) {
    if (uses_of_places[place] > 0)
      ++(place < on_gpu(gate).resident ? traffic_.hits : traffic_.misses);
  }
}

// More copies would make this thread wait for the step that is in flight.
void CardExpertCache::swap_experts(Stream& stream, Uploader& uploader) {
  for (size_t tried = 0; tried < layers_.size(); ++tried) {
    auto next = layers_.upper_bound(last_tried_);
    if (next == layers_.end()) next = layers_.begin();
    last_tried_ = next->first;
    Layer& layer = next->second;
    std::unique_lock lock(mutex_);
    const std::optional<RecentExperts::Swap> chosen = layer.policy.swap_if_worth(kMissesWorthACopy);
    if (!chosen) continue;
    for (const GpuMatrix* stack : layer.stacks) traffic_.read_bytes += stack->rows.matrix_bytes;
    lock.unlock();
    return swap(stream, uploader, layer, *chosen);
  }
}

// Steps that are in flight come before all this in the stream, and have told the host their places.
void CardExpertCache::swap(Stream& stream, Uploader& uploader, Layer& layer,
                           RecentExperts::Swap swap) {
  std::swap(layer.experts[layer.places[swap.entering]], layer.experts[layer.places[swap.leaving]]);
  std::swap(layer.places[swap.entering], layer.places[swap.leaving]);
  for (const GpuMatrix* stack : layer.stacks) {
    Weights one = stack->weights;
    one.data += layer.places[swap.entering] * one.matrix_bytes;
    const auto read = [&](Range rows, std::byte* out) {
      read_host_rows(*stack, {&swap.entering, 1}, rows, out);
    };
    uploader.upload(stream, one, 1, read, [](int64_t /*bytes*/) {});
    std::vector<float> factors(stack->tensor.scales.size());
    for (size_t place = 0; place < factors.size(); ++place) {
      factors[place] = stack->tensor.scales[layer.experts[place]];
    }
    copy_array(stream, stack->weights.factors, factors);
  }
  copy_array(stream, layer.places_on_card.data<int32_t>(), layer.places);
}

std::optional<ExpertTraffic> CardExpertCache::traffic() const {
  const std::scoped_lock lock(mutex_);
  return layers_.empty() ? std::nullopt : std::optional(traffic_);
}

}  // namespace tacit::cuda
