#include "backend/profiler.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>

namespace tacit {
namespace {

// "blk.3.attn_q.weight" and "model.layers.3.self_attn.q_proj.weight" lose their layer and suffix.
std::string role_of(const Matrix& matrix) {
  std::string_view name = matrix.name;
  if (const size_t layer = name.find_first_of("0123456789"); layer != std::string_view::npos) {
    name.remove_prefix(name.find('.', layer) + 1);
  }
  return std::string(name.substr(0, name.rfind(".weight")));
}

Operands operands_of(WeightType type) {
  if (type == WeightType::kBF16 || type == WeightType::kFP8) return Operands::kBf16;
  return block_layout(type).values > 1 ? Operands::kQuantised : Operands::kFloat;
}

// Reading `matrices` of a stack, and multiplying `inputs` rows by one matrix each.
Work product_work(const Matrix& matrix, int64_t matrices, int64_t inputs) {
  const int64_t values = matrix.outputs * matrix.inputs;
  Work work{.bytes = static_cast<double>(matrices * stored_bytes(matrix.type, values))};
  work.add(operands_of(matrix.type), static_cast<double>(inputs * values));
  return work;
}

Work activation_work(Rows rows) {
  return {.bytes = static_cast<double>(rows.count * rows.width) * sizeof(float)};
}

}  // namespace

template <class Call>
void Profiler::record(std::string name, const Work& work, const Call& call) {
  const auto start = std::chrono::steady_clock::now();
  call();
  backend_.read({});
  const auto end = std::chrono::steady_clock::now();
  events_.push_back({std::move(name), start, end, work});
}

template <class Keys>
Work Profiler::cache_work(int64_t key_bytes, int64_t key_multiply_adds, const Keys& keys) const {
  Work work;
  for (int64_t sequence = 0; sequence < step_->sequences(); ++sequence) {
    const int32_t end = step_->row_offsets[sequence + 1];
    int64_t seen = 0;
    for (int32_t row = step_->row_offsets[sequence]; row < end; ++row) {
      seen += keys(step_->positions[row]);
    }
    // At best, rows that see the same key share one read of it.
    const int64_t read = std::min<int64_t>(seen, step_->positions[end - 1] + 1);
    work.bytes += static_cast<double>(read * key_bytes);
    work.add(Operands::kBf16, static_cast<double>(seen * key_multiply_adds));
  }
  return work;
}

void Profiler::begin_step(const Step& step) {
  step_ = &step;
  backend_.begin_step(step);
}

std::span<const std::byte> Profiler::read(std::span<const std::byte> memory) {
  return backend_.read(memory);
}

bool Profiler::context_may_exceed(int64_t positions) const {
  return backend_.context_may_exceed(positions);
}

void Profiler::embed(const Matrix& table, int64_t first_token, Rows out) {
  record("embed", activation_work(out), [&] { backend_.embed(table, first_token, out); });
}

void Profiler::gather_outputs(Rows in, Rows out) {
  record("gather outputs", activation_work(out), [&] { backend_.gather_outputs(in, out); });
}

void Profiler::rms_norm(Rows in, Vector weight, float epsilon, Rows out) {
  record("norm", activation_work(in), [&] { backend_.rms_norm(in, weight, epsilon, out); });
}

void Profiler::layer_norm(Rows in_out, Vector weight, Vector bias, float epsilon) {
  record("norm", activation_work(in_out),
         [&] { backend_.layer_norm(in_out, weight, bias, epsilon); });
}

void Profiler::linear(Rows in, std::span<const Projection> projections) {
  std::string name;
  Work work;
  for (const Projection& projection : projections) {
    name += (name.empty() ? "" : " + ") + role_of(*projection.weights);
    work += product_work(*projection.weights, 1, in.count);
  }
  record(std::move(name), work, [&] { backend_.linear(in, projections); });
}

void Profiler::rope(Rows in_out, const Rotation& rotation) {
  const int64_t rotated = in_out.width / rotation.head_dim * 2 * rotation.frequencies.size;
  record("rope", activation_work(in_out.columns(0, rotated)),
         [&] { backend_.rope(in_out, rotation); });
}

void Profiler::cache_write(Rows in, const CacheStream& stream) {
  record("cache write", activation_work(in), [&] { backend_.cache_write(in, stream); });
}

void Profiler::select(Rows queries, Rows head_weights, const CacheStream& keys, Selection out) {
  const Work work = cache_work(keys.row_bytes, queries.width, [&](int32_t position) {
    return out.limits(position) ? position + 1 : 0;
  });
  record("select", work, [&] { backend_.select(queries, head_weights, keys, out); });
}

void Profiler::grouped_attention(Rows queries, const GroupedAttention& attention, Rows out) {
  const Work work = cache_work(attention.keys->row_bytes + attention.values->row_bytes,
                               2 * queries.width, [](int32_t position) { return position + 1; });
  record("attention", work, [&] { backend_.grouped_attention(queries, attention, out); });
}

void Profiler::latent_attention(Rows queries, const LatentAttention& attention, Rows out) {
  const auto& [latents, key_up, value_up, scale, selection] = attention;
  const int64_t heads = key_up->count;
  const int64_t top_k = selection.top_k;
  Work work = cache_work(latents->row_bytes, heads * (latents->width + value_up->inputs),
                         [&](int32_t position) -> int64_t {
                           return attention.selection.limits(position) ? top_k : position + 1;
                         });
  work += product_work(*key_up, heads, heads * queries.count);
  work += product_work(*value_up, heads, heads * queries.count);
  record("latent attention", work, [&] { backend_.latent_attention(queries, attention, out); });
}

void Profiler::feed_forward(Rows in, const GatedMlp& mlp, Rows sum) {
  Work work;
  for (const Matrix* matrix : {mlp.gate, mlp.up, mlp.down}) {
    work += product_work(*matrix, 1, in.count);
  }
  record("feed-forward", work, [&] { backend_.feed_forward(in, mlp, sum); });
}

void Profiler::route(Rows logits, Vector bias, const ExpertsConfig& config, Routing out) {
  record("route", activation_work(logits), [&] { backend_.route(logits, bias, config, out); });
}

void Profiler::start_experts(Rows in, const GatedMlp& experts, Routing routing) {
  const std::span<const int32_t> all =
      backend_.read_array(routing.experts, in.count * routing.used);
  std::vector<int32_t> chosen(all.begin(), all.end());
  std::erase(chosen, Routing::kNoExpert);
  const int64_t choices = std::ssize(chosen);
  const int64_t distinct = std::ssize(std::set(chosen.begin(), chosen.end()));
  Work work = product_work(*experts.gate, distinct, choices);
  work += product_work(*experts.up, distinct, choices);
  join_work_ = product_work(*experts.down, distinct, choices);
  record("experts: gate + up", work, [&] { backend_.start_experts(in, experts, routing); });
}

void Profiler::join_experts(Rows sum) {
  record("experts: down", join_work_, [&] { backend_.join_experts(sum); });
}

void Profiler::begin_sum(Rows sum) {
  backend_.begin_sum(sum);
}

void Profiler::all_reduce(Rows sum) {
  if (backend_.parallelism().ranks() == 1) return;
  record("all-reduce", activation_work(sum), [&] { backend_.all_reduce(sum); });
}

void Profiler::all_gather(Rows rows, std::span<const int64_t> bounds) {
  if (backend_.parallelism().ranks() == 1) return;
  record("all-gather", activation_work(rows), [&] { backend_.all_gather(rows, bounds); });
}

}  // namespace tacit
