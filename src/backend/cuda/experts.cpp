#include "backend/cuda/experts.h"

#include <utility>

#include "backend/cuda/fused_products.h"
#include "backend/cuda/kernels/expert_sum.h"

namespace tacit::cuda {

void Experts::use_host(std::unique_ptr<HostExperts> host, Uploader& uploader) {
  host_ = std::move(host);
  uploader_ = &uploader;
}

void Experts::start(Rows in, const GatedMlp& experts, Routing routing) {
  route_ = std::exchange(next_route_, std::nullopt);
  const GpuMatrix& gate = on_gpu(*experts.gate);
  const int64_t choices = in.count * routing.used;
  in_ = in;
  layer_ = experts;
  shared_ = {};
  routing_ = routing;
  group_rows_ = products_.group_rows(experts, rows_for_each_expert());
  rounds_ = products_.int8().for_mlp(experts, in.count, choices / owners_);
  gated_ = products_.reserve_gated(gated_memory_, choices, gate.outputs, rounds_.gated);
  const int64_t width = experts.down->outputs;
  results_ = {result_memory_.reserve<float>(choices * width), choices, width, width};

  if (!can_route_in_gated_product()) route_now();

  uses_host_ = gate.resident < gate.count && !should_stream();
  HandOver handed{.routing = routing, .choices = static_cast<int32_t>(choices)};
  handed.place_of = host_ ? host_->card_cache().places_of(gate) : nullptr;
  if (handed.place_of != nullptr) {
    routing_.experts = handed.places = place_memory_.reserve<int32_t>(choices);
  }
  if (uses_host_) {
    host_->start(in, experts, handed, sums_exactly());
  } else if (handed.place_of != nullptr) {
    hand_over_choices(context_.stream(), handed);
  }
  gated_is_due_ = gate.resident > 0;
  if (gated_is_due_) group({0, gate.resident}, rounds_.in);
}

// Otherwise the routing comes at once, so that a shared expert can fetch its weights meanwhile.
bool Experts::can_route_in_gated_product() const {
  const GpuMatrix& gate = on_gpu(*layer_.gate);
  return route_ && gate.resident == gate.count && needs_no_sorting() &&
         fuse_route(context_, *route_,
                    gated_product(unsorted_groups(gate.count), resident_batch()));
}

void Experts::route_now() {
  if (route_) route_rows(context_.stream(), *std::exchange(route_, std::nullopt));
}

void Experts::will_change(Rows rows) {
  if (route_ && Footprint::of(rows).overlaps(Footprint::of(route_->logits))) route_now();
}

void Experts::catch_up() {
  if (std::exchange(gated_is_due_, false)) multiply_gated(resident_batch());
}

void Experts::join(Rows sum) {
  const GpuMatrix& gate = on_gpu(*layer_.gate);
  catch_up();
  if (sums_in_down_product(routing_.used)) {
    const Weights shared = shared_.down != nullptr ? on_gpu(*shared_.down).weights : Weights{};
    return sum_experts(
        context_.stream(),
        {{on_gpu(*layer_.down).weights, gated_}, {shared, shared_gated_}, routing_, sum});
  }
  if (gate.resident > 0) multiply_down(resident_batch());
  const HostExperts::Sums others = uses_host_ ? host_->finish() : HostExperts::Sums{};
  if (!uses_host_ && gate.resident < gate.count) stream_absent_experts();
  const int64_t expert_end = uses_host_ ? gate.resident : gate.count;
  if (sums_exactly()) {
    return join_choices_exactly(
        context_.stream(),
        {results_, routing_, expert_end, others.exact.data(), collectives_.exact_terms(sum)});
  }
  join_choices(context_.stream(), {results_, routing_, expert_end, others.floats.data, sum});
}

bool Experts::can_take(const op::FeedForward& shared) const {
  const GatedMlp& mlp = shared.mlp;
  const bool acts_alike = shared.gate.data == nullptr && mlp.limit == layer_.limit &&
                          mlp.alpha == layer_.alpha && mlp.up_bias == layer_.up_bias;
  return gated_is_due_ && acts_alike && shared.in == in_ &&
         sums_in_down_product(routing_.used + 1) && group_rows_ == NarrowProduct::kRows[0] &&
         on_gpu(*mlp.down).weights.form != Form::kStored;
}

// Its order of sums is not that of a larger batch.
bool Experts::sums_in_down_product(int64_t experts_of_a_row) const {
  const GpuMatrix& down = on_gpu(*layer_.down);
  return !context_.deterministic && in_.count <= ExpertSum::kMostRows &&
         experts_of_a_row <= ExpertSum::kMostExperts && down.resident == down.count &&
         down.weights.form != Form::kStored;
}

double Experts::rows_for_each_expert() const {
  return static_cast<double>(in_.count * routing_.used) /
         static_cast<double>(layer_.gate->count * owners_);
}

// Crossing the bus takes an expert about as long as one core takes to multiply it by two rows. The
// two round differently, so a deterministic back end stays with one.
bool Experts::should_stream() const {
  constexpr double kRowsPerThread = 2;
  constexpr int64_t kLeastRows = 128;
  return !context_.deterministic && !context_.step.may_be_padded() && in_.count >= kLeastRows &&
         rows_for_each_expert() >= kRowsPerThread * host_->backend().threads();
}

void Experts::stream_absent_experts() {
  Batch batch = resident_batch();
  const std::array stacks{std::pair{layer_.gate, &batch.gate}, std::pair{layer_.up, &batch.up},
                          std::pair{layer_.down, &batch.down}};
  const int64_t count = layer_.gate->count;
  const int64_t bytes_each =
      batch.gate.matrix_bytes + batch.up.matrix_bytes + batch.down.matrix_bytes;
  const int64_t most = std::clamp<int64_t>(kStreamedBytes / bytes_each, 1, count);
  constexpr int64_t kAlignment = 256;
  auto* memory = streamed_memory_.reserve<std::byte>(most * bytes_each + 3 * kAlignment);
  const std::vector<int32_t> by_place = host_->card_cache().experts_by_place(*layer_.gate);

  for (int64_t first = batch.experts.end; first < count; first += most) {
    batch.experts = {first, std::min(first + most, count)};
    std::byte* next = memory;
    for (const auto& [matrix, weights] : stacks) {
      const GpuMatrix& stack = on_gpu(*matrix);
      weights->data =
          std::exchange(next, next + round_up(most * weights->matrix_bytes, kAlignment));
      if (weights->factors != nullptr) weights->factors = stack.weights.factors + first;
      const auto read = [&](Range rows, std::byte* out) {
        read_host_rows(stack, std::span(by_place).subspan(first), rows, out);
      };
      uploader_->upload(context_.stream(), *weights, batch.experts.size(), read,
                        [](int64_t /*bytes*/) {});
    }
    group(batch.experts, rounds_.in);
    multiply_gated(batch);
    multiply_down(batch);
  }
}

bool Experts::needs_no_sorting() const {
  return in_.count <= NarrowProduct::kRows[0] && results_.count <= Product::kMostUnsortedChoices;
}

Product Experts::unsorted_groups(int64_t expert_end) const {
  const auto choices = static_cast<int32_t>(results_.count);
  return {.rows = choices,
          .experts = routing_.experts,
          .expert_end = static_cast<int32_t>(expert_end),
          .group_count = choices};
}

void Experts::group(Range experts, bool for_int8) {
  if (needs_no_sorting() && experts.begin == 0) {
    grouped_ = unsorted_groups(experts.end);
    return;
  }
  Grouping grouping{.experts = routing_.experts,
                    .choice_count = static_cast<int32_t>(results_.count),
                    .first_expert = static_cast<int32_t>(experts.begin),
                    .expert_count = static_cast<int32_t>(experts.size()),
                    .group_rows = for_int8 ? kInt8BlockRows : group_rows_,
                    .choices = choice_memory_.reserve<int32_t>(results_.count)};
  grouping.groups = group_memory_.reserve<ExpertGroup>(results_.count);
  group_choices(context_.stream(), grouping);
  grouped_ = {.rows = grouping.choice_count,
              .groups = grouping.groups,
              .choices = grouping.choices,
              .group_count = grouping.most_groups()};
}

Product Experts::gated_product(const Product& groups, const Batch& batch) const {
  Product product = groups;
  product.choices_per_input = routing_.used;
  product.targets = {Target{.weights = batch.gate, .staged = gated_}, Target{.weights = batch.up}};
  product.target_count = 2;
  product.gated = true;
  product.activation = Activation::of(layer_);
  return product;
}

void Experts::multiply_gated(const Batch& batch) {
  Product product = gated_product(grouped_, batch);
  if (rounds_.in) {
    product.in = products_.round(in_);
    return products_.multiply_int8(product);
  }
  product.in = row_ops_.stage(in_);
  if (shared_.gate != nullptr) {
    shared_gated_ = context_.reserve(shared_gated_memory_, in_.count, 1,
                                     context_.padded_input(shared_.gate->outputs));
    product.shared_rows = static_cast<int32_t>(in_.count);
    product.targets[Product::kSharedTarget] = {.weights = on_gpu(*shared_.gate).weights,
                                               .staged = shared_gated_};
    product.targets[Product::kSharedTarget + 1] = {.weights = on_gpu(*shared_.up).weights};
  }
  if (const auto fused = route_ ? fuse_route(context_, *route_, product) : std::nullopt) {
    route_.reset();
    return route_and_multiply(context_.stream(), *fused);
  }
  route_now();
  products_.by_expert(product, group_rows_, routing_.used);
}

void Experts::multiply_down(const Batch& batch) {
  if (rounds_.gated != rounds_.in) group(batch.experts, rounds_.gated);
  Product product = grouped_;
  product.in = gated_;
  product.targets = {Target{.weights = batch.down, .out = as_staged(results_)}};
  if (!rounds_.gated) return products_.by_expert(product, group_rows_, routing_.used);
  product.in = products_.round(as_rows(gated_, results_.count, batch.down.inputs),
                               {routing_.experts, batch.experts});
  products_.multiply_int8(product);
}

Experts::Batch Experts::resident_batch() const {
  return {{0, on_gpu(*layer_.gate).resident},
          on_gpu(*layer_.gate).weights,
          on_gpu(*layer_.up).weights,
          on_gpu(*layer_.down).weights};
}

}  // namespace tacit::cuda
