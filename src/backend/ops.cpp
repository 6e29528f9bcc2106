#include "backend/ops.h"

#include <algorithm>
#include <initializer_list>
#include <set>
#include <vector>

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

// Each row multiplies `key_multiply_adds` for each of the keys(position) keys that it sees.
Work cache_work(const Step& step, int64_t key_bytes, int64_t key_multiply_adds,
                FunctionRef<int64_t(int32_t)> keys) {
  Work work;
  for (int64_t sequence = 0; sequence < step.sequences(); ++sequence) {
    const int32_t end = step.row_offsets[sequence + 1];
    int64_t seen = 0;
    for (int32_t row = step.row_offsets[sequence]; row < end; ++row) {
      seen += keys(step.positions[row]);
    }
    // At best, rows that see the same key share one read of it.
    const int64_t read = std::min<int64_t>(seen, step.positions[end - 1] + 1);
    work.bytes += static_cast<double>(read * key_bytes);
    work.add(Operands::kBf16, static_cast<double>(seen * key_multiply_adds));
  }
  return work;
}

int64_t count_saves(const Step& step) {
  return std::ssize(step.saves) - std::ranges::count(step.saves, kNoState);
}

Work state_work(StateTensor state, int64_t transfers) {
  return {.bytes = static_cast<double>(transfers * state.values) * sizeof(float)};
}

// An expert is read once, however many rows chose it.
Work expert_work(const op::StartExperts& started, std::initializer_list<const Matrix*> stacks,
                 Ops& ops) {
  const std::span<const int32_t> all =
      ops.read_array(started.routing.experts, started.in.count * started.routing.used);
  std::vector<int32_t> chosen(all.begin(), all.end());
  std::erase(chosen, Routing::kNoExpert);
  const int64_t distinct = std::ssize(std::set(chosen.begin(), chosen.end()));
  Work work;
  for (const Matrix* stack : stacks) work += product_work(*stack, distinct, std::ssize(chosen));
  return work;
}

}  // namespace

namespace op {

Work Embed::work() const {
  return activation_work(out);
}

Work EmbedNgrams::work() const {
  return activation_work(out);
}

Work Add::work() const {
  return activation_work(in);
}

Work GatherOutputs::work() const {
  return activation_work(out);
}

Work RmsNorm::work() const {
  return activation_work(in);
}

Work LayerNorm::work() const {
  return activation_work(in_out);
}

std::string Linear::label() const {
  std::string roles;
  for (const Projection& projection : projections) {
    roles += (roles.empty() ? "" : " + ") + role_of(*projection.weights);
  }
  return roles;
}

Work Linear::work() const {
  Work total;
  for (const Projection& projection : projections) {
    total += product_work(*projection.weights, 1, in.count);
  }
  return total;
}

Work Rope::work() const {
  const int64_t rotated = in_out.width / rotation.head_dim * 2 * rotation.frequencies.size;
  return activation_work(in_out.columns(0, rotated));
}

Work CacheWrite::work() const {
  return activation_work(in);
}

Work PoolKeys::work() const {
  return activation_work(in_out);
}

Work Select::work(const WorkContext& context) const {
  return cache_work(context.step, span * keys->row_bytes, queries.width, [&](int32_t position) {
    return out.limits(position) ? out.runs(position) : 0;
  });
}

std::optional<int64_t> Select::row_with_key(const Step& step, int64_t row, int64_t run) const {
  const auto last = static_cast<int32_t>((run + 1) * out.pool - 1);
  if (step_keys.data == nullptr || last < step.positions_in_place(row)) return std::nullopt;
  return row - (step.place_seen(row, step.positions[row]) - step.place_seen(row, last));
}

Work SelectByBestKey::work(const WorkContext& context) const {
  return cache_work(context.step, keys->row_bytes, queries.width, [&](int32_t position) {
    return out.limits(position) ? out.runs(position) * out.pool : 0;
  });
}

Work Compress::work() const {
  return activation_work(in);
}

Work WriteEntries::work() const {
  return activation_work(in);
}

Work WindowAttention::work(const WorkContext& context) const {
  return cache_work(
      context.step, keys.width * int64_t{sizeof(uint16_t)}, 2 * queries.width,
      [&](int32_t position) { return recent_rows(position) + seen_entries(position); });
}

Work Gqa::work(const WorkContext& context) const {
  return cache_work(context.step, attention.keys->row_bytes + attention.values->row_bytes,
                    2 * queries.width,
                    [&](int32_t position) { return attention.selection.seen(position); });
}

Work Mla::work(const WorkContext& context) const {
  const CacheStream& latents = *attention.latents;
  const Selection& selection = attention.selection;
  const int64_t heads = attention.key_up->count;
  Work total = cache_work(context.step, latents.row_bytes,
                          heads * (latents.width + attention.value_up->inputs),
                          [&](int32_t position) { return selection.seen(position); });
  total += product_work(*attention.key_up, heads, heads * queries.count);
  total += product_work(*attention.value_up, heads, heads * queries.count);
  return total;
}

Work Convolve::work() const {
  return activation_work(in);
}

Work SaveWindow::work(const WorkContext& context) const {
  return state_work(window.state, count_saves(context.step));
}

// Each value of a state is decayed, and takes part in three products.
Work DeltaRule::work(const WorkContext& context) const {
  Work total = state_work(heads.state, context.step.sequences() + count_saves(context.step));
  total.add(Operands::kFloat, static_cast<double>(4 * out.count * heads.state.values));
  return total;
}

Work Gate::work() const {
  return activation_work(in_out);
}

Work MergeStreams::work() const {
  return activation_work(streams);
}

Work SpreadStreams::work() const {
  return activation_work(streams);
}

Work MatchStreams::work() const {
  return activation_work(out);
}

Work FeedForward::work() const {
  Work total;
  for (const Matrix* matrix : {mlp.gate, mlp.up, mlp.down}) {
    total += product_work(*matrix, 1, in.count);
  }
  return total;
}

Work Route::work() const {
  return activation_work(logits);
}

Work StartExperts::work(const WorkContext& context) const {
  return expert_work(*this, {experts.gate, experts.up}, context.ops);
}

Work JoinExperts::work(const WorkContext& context) const {
  return expert_work(started, {started.experts.down}, context.ops);
}

Work AllReduce::work() const {
  return activation_work(sum);
}

Work AllGather::work() const {
  return activation_work(rows);
}

Work AllGatherRows::work() const {
  return activation_work(all);
}

Work ReduceScatter::work() const {
  return activation_work(parts);
}

}  // namespace op

std::string_view name_of(const Op& op) {
  return std::visit([]<class T>(const T& /*one*/) { return T::kName; }, op);
}

std::string label_of(const Op& op) {
  return std::visit(
      []<class T>(const T& one) {
        if constexpr (requires { one.label(); }) {
          return one.label();
        } else {
          return std::string(T::kName);
        }
      },
      op);
}

OpKind kind_of(const Op& op) {
  return std::visit(
      []<class T>(const T& one) {
        if constexpr (requires { T::kKind; }) {
          return T::kKind;
        } else if constexpr (requires { one.kind(); }) {
          return one.kind();
        } else {
          return OpKind::kLocal;
        }
      },
      op);
}

Work work_of(const Op& op, const WorkContext& context) {
  return std::visit(
      [&](const auto& one) {
        if constexpr (requires { one.work(); }) {
          return one.work();
        } else {
          return one.work(context);
        }
      },
      op);
}

std::optional<MicroBatch> exchange_started_by(const Op& op) {
  if (const auto* gather = std::get_if<op::AllGatherRows>(&op)) return gather->batch;
  if (const auto* scatter = std::get_if<op::ReduceScatter>(&op)) return scatter->batch;
  return std::nullopt;
}

bool reads(const Op& op, Rows rows) {
  return std::visit([&](const auto& one) { return std::ranges::count(one.inputs(), rows) > 0; },
                    op);
}

void for_each_output(const Op& op, FunctionRef<void(Rows)> body) {
  std::visit([&](const auto& one) { std::ranges::for_each(one.outputs(), body); }, op);
}

}  // namespace tacit
