#include "backend/cuda/cuda_backend.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "backend/cuda/ceilings.h"
#include "backend/cuda/fused_products.h"
#include "backend/cuda/int8_race.h"
#include "backend/cuda/kernels/compress.h"
#include "backend/cuda/kernels/ngrams.h"
#include "backend/dispatch.h"
#include "base/error.h"
#include "base/log.h"

namespace tacit::cuda {
namespace {

bool depends_on_next(const Op& op) {
  if (const auto* norm = std::get_if<op::RmsNorm>(&op)) return norm->in.data == norm->out.data;
  return std::holds_alternative<op::Gate>(op) || std::holds_alternative<op::Select>(op) ||
         std::holds_alternative<op::SaveWindow>(op) || std::holds_alternative<op::Route>(op);
}

}  // namespace

// Work that is still queued uses the members' memory.
CudaBackend::~CudaBackend() {
  Card::enter();
  const BlockingCall blocking;
  cudaDeviceSynchronize();
}

std::string CudaBackend::description() const {
  return fmt::format("{}, {}", context_.card().name, cache_signature());
}

std::string CudaBackend::cache_signature() const {
  return fmt::format("CUDA sm_{}{}{}{}", context_.card().architecture,
                     context_.float32 ? ", float32" : "", cache_.is_fp8() ? ", FP8 cache" : "",
                     context_.deterministic ? ", deterministic" : "");
}

const Matrix* CudaBackend::declare_matrix(const Tensor& tensor, MatrixUse use) {
  return &weights_.declare(tensor, use, context_.float32);
}

// Replacing the card's matrices waits for the card, after which the host's are out of use too.
void CudaBackend::replace_matrices(const Matrix& stack, const Tensor& tensor,
                                   std::span<const int64_t> changed) {
  check(uploader_ != nullptr, "only a back end that balances its experts replaces them");
  weights_.replace(context_.stream(), *uploader_, stack, tensor, changed);
  if (const Matrix* on_host = on_gpu(stack).on_host) {
    experts_.host()->backend().replace_matrices(*on_host, tensor, changed);
  }
}

const CacheStream* CudaBackend::declare_cache_stream(int64_t heads, int64_t head_dim) {
  return cache_.declare(heads, head_dim);
}

const CacheStream* CudaBackend::declare_entry_stream(int64_t width) {
  return cache_.declare_for_entries(width);
}

Vector CudaBackend::upload(std::span<const float> values) {
  auto* copy = allocate_array<float>(std::ssize(values));
  write(std::as_bytes(values), reinterpret_cast<std::byte*>(copy));
  return {copy, std::ssize(values)};
}

std::byte* CudaBackend::allocate(int64_t bytes) {
  return activations_.emplace_back(bytes).data();
}

void CudaBackend::write(std::span<const std::byte> bytes, std::byte* memory) {
  context_.stream().copy(memory, bytes.data(), std::ssize(bytes));
  context_.stream().synchronize();
  row_ops_.forget();
}

int64_t CudaBackend::weight_bytes() const {
  return weights_.bytes();
}

std::vector<MatrixSize> CudaBackend::matrix_sizes() const {
  return weights_.sizes();
}

ResidentBytes CudaBackend::resident_bytes() const {
  const HostExperts* host = experts_.host();
  return {.card = weights_.loaded_bytes(),
          .ram = weights_.pinned_bytes() +
                 (host != nullptr ? host->backend().resident_bytes().ram : 0)};
}

ExpertCaches CudaBackend::expert_traffic() const {
  HostExperts* host = experts_.host();
  if (host == nullptr) return {};
  return {.card = host->card_cache().traffic(), .ram = host->backend().expert_traffic().ram};
}

int64_t CudaBackend::cache_bytes_per_slot() const {
  return cache_.slot_bytes();
}

std::optional<DeviceMemory> CudaBackend::device_memory() const {
  return DeviceMemory{.free_bytes = free_device_bytes(), .slot_bytes = cache_.slot_bytes()};
}

std::unique_ptr<HostExperts> CudaBackend::offload_experts() {
  const std::vector<Residence> all = residences();
  std::unique_ptr<HostExperts> host;
  Residency on_host;
  int64_t stacks = 0;
  for (size_t index = 0; index < all.size(); ++index) {
    GpuMatrix& matrix = weights_.matrices()[index];
    const auto [on_card, in_ram] = all[index];
    matrix.resident = on_card;
    if (on_card == matrix.count) continue;
    check(matrix.use == MatrixUse::kExperts, "only routed experts are offloaded");
    if (!host) host = std::make_unique<HostExperts>(context_, row_ops_, options_);
    matrix.on_host = host->backend().declare_matrix(matrix.tensor, matrix.use);
    if (stacks++ % kStacksInExpertLayer == 0) {
      const Range absent{std::max(in_ram.begin, on_card), std::max(in_ram.end, on_card)};
      on_host.experts.push_back(
          {.in_ram = residency().card_caches_experts ? Range{0, matrix.count} : absent});
    }
  }
  if (!host) return nullptr;
  log::info("expert offload: {} layers, on the {}", on_host.experts.size(),
            host->backend().description());
  host->backend().place(std::move(on_host));
  return host;
}

void CudaBackend::load(int64_t cache_slots, const std::function<void(double)>& progress) {
  int64_t largest_activation = 0;
  for (const Memory& memory : activations_) {
    largest_activation = std::max(largest_activation, memory.size());
  }
  collectives_.connect(weights_.embedding_width(), largest_activation);
  longest_ = std::min(cache_slots, options_.longest_context.value_or(cache_slots));
  cache_.allocate(cache_slots, residency().pinned_kv_tensors);
  if (state_bytes() > 0) context_.step.plan_visits();
  std::unique_ptr<HostExperts> host = offload_experts();

  const auto on_card = static_cast<double>(weights_.resident_stored_bytes());
  const auto on_host = static_cast<double>(host ? host->backend().weight_bytes() : 0);
  const auto report = [&](double bytes) {
    if (progress) progress(bytes / (on_card + on_host));
  };
  int64_t largest = 0;
  for (const GpuMatrix& matrix : weights_.matrices())
    largest = std::max(largest, matrix.tensor.stored_size());
  uploader_ = std::make_unique<Uploader>(options_.threads, largest);
  int64_t done = 0;
  weights_.load(context_.stream(), *uploader_, residency().pins_tables,
                [&](int64_t bytes) { report(static_cast<double>(done += bytes)); });

  // A thread that spins while the host runs experts would take a core from them.
  const Event::Wait wait = host ? Event::Wait::kSleeping : Event::Wait::kSpinning;
  drawer_.emplace(context_, collectives_.logits(), wait, [this] { report_failure(); });
  if (longest_ > 0) {
    chains_.emplace(context_, row_ops_, collectives_.logits(), longest_, wait,
                    [this] { report_failure(); });
  }
  shown_ready_.emplace(wait);
  if (!host && !parallelism().balances_experts()) uploader_.reset();
  if (!host) return;
  host->backend().load(0, [&](double fraction) { report(on_card + fraction * on_host); });
  if (residency().card_caches_experts) cache_experts_in(host->card_cache());
  experts_.use_host(std::move(host), *uploader_);
}

void CudaBackend::cache_experts_in(CardExpertCache& cache) {
  std::vector<const GpuMatrix*> stacks;
  for (const GpuMatrix& matrix : weights_.matrices()) {
    if (matrix.on_host != nullptr) stacks.push_back(&matrix);
  }
  for (const auto& layer : by_expert_layer(stacks)) cache.add_layer(context_.stream(), layer);
}

void CudaBackend::swap_cached_experts() {
  if (HostExperts* host = experts_.host()) {
    host->expect_step();
    host->card_cache().swap_experts(context_.stream(), *uploader_);
  }
}

void CudaBackend::warm_up(StepShape limits, Pass pass) {
  if (longest_ == 0) return;
  collectives_.wait_for_ranks();  // one may load for minutes longer than another
  RankGroup& group = *parallelism().group;
  int8_.decide(weights_.matrices(), limits.rows, group, [&](WeightType type) {
    return race_int8(context_, products_, group, type, Int8Choice::kLeastWidth);
  });
  const auto fresh_pass = [&](StepShape shape) {
    row_ops_.forget();
    collectives_.logits().leave_sharded([&] { pass(shape); });
  };
  drawer_->reserve(limits.output_rows);
  context_.step.assume(
      {.count = limits.rows, .longest = std::max(longest_, limits.rows), .adjacent = true});
  rehearse(context_, [&] {
    if (limits.split) fresh_pass({limits.rows, limits.output_rows});
    fresh_pass(limits);
  });
  graphs_.capture(std::min(limits.rows, limits.output_rows), longest_, fresh_pass);
  context_.stream().synchronize();
}

void CudaBackend::run_step(const Step& step, Pass pass) {
  context_.flush();
  row_ops_.forget();
  attention_.forget();
  if (graphs_.replay(step)) return collectives_.logits().note_replay();
  collectives_.logits().leave_sharded([&] { Backend::run_step(step, pass); });
  context_.flush();
}

TokenDrawer* CudaBackend::token_drawer() {
  return drawer_ ? &*drawer_ : nullptr;
}

Ceilings CudaBackend::measure_ceilings() {
  return cuda::measure_ceilings(context_.stream());
}

void CudaBackend::copy_slots(int64_t from, int64_t to, int64_t count) {
  cache_.copy(from, to, count);
}

void CudaBackend::export_slots(int64_t first, std::span<std::byte> out) {
  cache_.export_slots(first, out);
}

void CudaBackend::import_slots(int64_t first, std::span<const std::byte> in) {
  cache_.import_slots(first, in);
}

void CudaBackend::begin_step(const Step& step) {
  context_.flush();
  context_.step.upload(step, step.rows());
}

std::span<const std::byte> CudaBackend::read(std::span<const std::byte> memory) {
  experts_.catch_up();
  auto* shown = shown_.reserve<std::byte>(std::ssize(memory));
  Stream& stream = context_.stream();
  stream.copy(shown, memory.data(), std::ssize(memory));
  if (shown_ready_) {
    stream.record(*shown_ready_);
    shown_ready_->wait();
  } else {
    stream.synchronize();
  }
  report_failure();
  return {shown, memory.size()};
}

void CudaBackend::report_failure() const {
  collectives_.report_failure();
  if (experts_.host() != nullptr) experts_.host()->report_failure();
  ngram_rows_.report_failure();
}

bool CudaBackend::context_may_exceed(int64_t positions) const {
  return std::ranges::any_of(context_.step.runs(),
                             [&](const RowRun& run) { return run.longest > positions; });
}

bool CudaBackend::implements(const Op& op) const {
  return has_overload<CudaBackend>(op);
}

void CudaBackend::enqueue(const Op& op) {
  context_.weights_ahead.note(op);
  if (const std::optional<Op> held = context_.lookahead.take()) launch(*held, &op);
  if (depends_on_next(op)) return context_.lookahead.hold(op);
  const auto* shared = std::get_if<op::FeedForward>(&op);
  if (shared != nullptr && experts_.can_take(*shared)) return context_.lookahead.hold(op);
  launch(op, nullptr);
}

// The BF16 copy of an output is retired first, because the op may write a new one.
void CudaBackend::launch(const Op& op, const Op* next) {
  for_each_output(op, [&](Rows rows) {
    row_ops_.will_change(rows);
    experts_.will_change(rows);
  });
  next_ = next;
  dispatch(*this, op);
}

// A sum begins with the products of its sublayer's input.
bool CudaBackend::next_multiplies(Rows rows) const {
  if (next_ == nullptr) return false;
  return std::holds_alternative<op::BeginSum>(*next_) ||
         (std::holds_alternative<op::Linear>(*next_) && reads(*next_, rows));
}

void CudaBackend::run(const op::Embed& op) {
  const GpuMatrix& matrix = on_gpu(*op.table);
  check(matrix.use == MatrixUse::kLookup || matrix.use == MatrixUse::kProductAndLookup,
        "a table was declared for lookups");
  look_up_tokens(context_.stream(),
                 {matrix.rows, static_cast<int32_t>(op.first_token), context_.step.rows(), drawn(),
                  op.out.data, op.out.stride},
                 op.out.count);
}

void CudaBackend::run(const op::EmbedNgrams& op) {
  ngram_rows_.embed(op, states(), drawn());
}

void CudaBackend::run(const op::Add& op) {
  row_ops_.add_staged(op.sum, as_staged(op.in), op.sum);
}

void CudaBackend::run(const op::GatherOutputs& op) {
  row_ops_.gather(op.in, op.out);
}

// A norm that keeps its input feeds a matmul, unless it fills only a part of wider rows, such as
// one stream. One that works in place does if the next op says so.
void CudaBackend::run(const op::RmsNorm& op) {
  const auto* linear = std::get_if<op::Linear>(next_);
  if (linear != nullptr && fuse_norm(context_, op, *linear)) {
    fused_norm_ = op;
    return;
  }
  const bool fills_rows = op.out.stride < 2 * op.out.width;
  row_ops_.rms_norm(op, (op.in.data != op.out.data && fills_rows) || next_multiplies(op.out));
}

void CudaBackend::run(const op::LayerNorm& op) {
  row_ops_.layer_norm(op.in_out, op.weight, op.bias, op.epsilon);
}

// After a fused norm the rows themselves are still to be normed, with the row instructions to come.
void CudaBackend::run(const op::Linear& op) {
  const std::optional<op::RmsNorm> norm = std::exchange(fused_norm_, std::nullopt);
  if (!norm) return products_.linear(op.in, op.projections);
  stage_and_multiply(context_.stream(), *fuse_norm(context_, *norm, op));
  row_ops_.rms_norm(*norm, false);
}

void CudaBackend::run(const op::Rope& op) {
  row_ops_.rope(op.in_out, op.rotation);
}

void CudaBackend::run(const op::CacheWrite& op) {
  row_ops_.cache_write(op.in, on_gpu(*op.stream));
}

void CudaBackend::run(const op::PoolKeys& op) {
  attention_.pool_keys(op);
}

void CudaBackend::run(const op::Select& op) {
  attention_.select(op, std::get_if<op::Mla>(next_));
}

void CudaBackend::run(const op::SelectByBestKey& op) {
  attention_.select(op);
}

void CudaBackend::run(const op::Compress& op) {
  compress_runs(context_.stream(), {op, context_.step.rows(), states()});
}

void CudaBackend::run(const op::WriteEntries& op) {
  row_ops_.write_entries(op.in, entry_rows(op.entries), op.entries);
}

void CudaBackend::run(const op::WindowAttention& op) {
  attention_.windowed(op, states());
}

void CudaBackend::run(const op::Gqa& op) {
  attention_.grouped(op.queries, op.attention, op.out);
}

void CudaBackend::run(const op::Mla& op) {
  attention_.latent(op.queries, op.attention, op.out);
}

void CudaBackend::run(const op::Convolve& op) {
  linear_attention_.convolve(op);
}

void CudaBackend::run(const op::SaveWindow& op) {
  linear_attention_.save_window(op, next_);
}

void CudaBackend::run(const op::DeltaRule& op) {
  linear_attention_.delta_rule(op);
}

void CudaBackend::run(const op::Gate& op) {
  row_ops_.gate(op, next_multiplies(op.in_out));
}

void CudaBackend::run(const op::MergeStreams& op) {
  row_ops_.merge_streams(op);
}

void CudaBackend::run(const op::SpreadStreams& op) {
  row_ops_.spread_streams(op);
}

void CudaBackend::run(const op::MatchStreams& op) {
  match_streams(context_.stream(), op);
}

void CudaBackend::run(const op::FeedForward& op) {
  const auto* join = std::get_if<op::JoinExperts>(next_);
  if (join != nullptr && join->sum == op.sum) return experts_.take(op);
  products_.feed_forward(op.in, op.mlp, op.sum, op.gate);
}

void CudaBackend::run(const op::Route& op) {
  const StepBuffer& step = context_.step;
  const bool reads_step =
      step.may_be_padded() || op.out.places.table != nullptr || op.by_token != nullptr;
  const Route route{op.logits, op.bias.size > 0 ? op.bias.data : nullptr, op.config,
                    op.out,    reads_step ? step.rows() : nullptr,        op.by_token,
                    drawn()};
  const auto* start = std::get_if<op::StartExperts>(next_);
  if (start != nullptr && start->routing.experts == op.out.experts &&
      start->in.count == op.logits.count) {
    return experts_.take(route);
  }
  route_rows(context_.stream(), route);
}

void CudaBackend::run(const op::StartExperts& op) {
  experts_.start(op.in, op.experts, op.routing);
}

void CudaBackend::run(const op::JoinExperts& op) {
  experts_.join(op.sum);
}

void CudaBackend::run(const op::BeginSum& op) {
  collectives_.begin_sum(op.sum);
}

void CudaBackend::run(const op::AllReduce& op) {
  collectives_.all_reduce(op.sum);
}

void CudaBackend::run(const op::AllGather& op) {
  collectives_.logits().all_gather(op);
}

void CudaBackend::run(const op::UseRows& op) {
  context_.flush();
  context_.step.use_rows(op, *parallelism().group);
}

}  // namespace tacit::cuda
