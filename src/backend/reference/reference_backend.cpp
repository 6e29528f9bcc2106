#include "backend/reference/reference_backend.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <tuple>

#include "backend/exact_sum.h"
#include "backend/reference/maths.h"
#include "base/error.h"

namespace tacit {
namespace {

using reference::add_scaled;
using reference::best_indices;
using reference::dot;

// Rows that own their values, which start at zero.
class Temporary {
 public:
  Temporary(int64_t count, int64_t width)
      : values_(count * width), rows_{values_.data(), count, width, width} {}
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;

  const Rows& operator*() const { return rows_; }
  const Rows* operator->() const { return &rows_; }

 private:
  std::vector<float> values_;
  Rows rows_;
};

float* cached(const CacheStream& stream, int32_t slot, int64_t head = 0) {
  return reinterpret_cast<float*>(on_host(stream).at(slot, head));
}

// `slots` are all that the row sees.
void keep_best_runs(std::span<const float> scores, std::span<const int32_t> slots,
                    const Selection& selection, int32_t* out) {
  std::vector<int32_t> runs = best_indices(scores, selection.top_k / selection.pool);
  std::ranges::sort(runs);
  for (const int32_t run : runs)
    out = std::copy_n(&slots[run * selection.pool], selection.pool, out);
  std::ranges::copy(slots.subspan(scores.size() * selection.pool), out);
}

}  // namespace

ReferenceBackend::ReferenceBackend(const BackendOptions& options, CacheFormat cache_format)
    : HostBackend(options, cache_format), rounds_inputs_(options.precision == Precision::kAuto) {}

std::string ReferenceBackend::description() const {
  return fmt::format("CPU, {}, {} threads", ReferenceBackend::cache_signature(), threads());
}

std::string ReferenceBackend::cache_signature() const {
  return rounds_inputs_ ? "reference ops with rounded inputs" : "reference ops";
}

Ceilings ReferenceBackend::measure_ceilings() {
  fail("the reference ops are not built for speed, so they have no ceilings to measure");
}

// An op without a reference does not compile.
void ReferenceBackend::enqueue(const Op& op) {
  std::visit([this](const auto& one) { this->run(one); }, op);
}

void ReferenceBackend::run(const op::Embed& op) {
  const HostMatrix& stored = on_host(*op.table);
  for_each_row(op.out, [&](int64_t row) {
    const std::span values(op.out.row(row), op.out.width);
    const int64_t own = step().tokens[row] - op.first_token;
    if (own >= 0 && own < op.table->outputs) {
      stored.tensor.decode_rows(own, values);
    } else {
      std::ranges::fill(values, 0.0F);
    }
  });
}

void ReferenceBackend::run(const op::Add& op) {
  for_each_row(op.in,
               [&](int64_t row) { add_scaled(op.in.row(row), 1, op.in.width, op.sum.row(row)); });
}

void ReferenceBackend::run(const op::GatherOutputs& op) {
  for_each_row(op.out, [&](int64_t row) {
    std::copy_n(op.in.row(step().output_rows[row]), op.in.width, op.out.row(row));
  });
}

void ReferenceBackend::run(const op::RmsNorm& op) {
  for_each_row(op.in, [&](int64_t row) {
    for (int64_t first = 0; first < op.in.width; first += op.weight.size) {
      const float* x = op.in.row(row) + first;
      const float scale = 1 / std::sqrt(dot(x, x, op.weight.size) / op.weight.size + op.epsilon);
      for (int64_t i = 0; i < op.weight.size; ++i) {
        op.out.row(row)[first + i] = x[i] * scale * op.weight.data[i];
      }
    }
  });
}

void ReferenceBackend::run(const op::LayerNorm& op) {
  const int64_t width = op.in_out.width;
  for_each_row(op.in_out, [&](int64_t row) {
    float* x = op.in_out.row(row);
    const float mean = std::accumulate(x, x + width, 0.0F) / width;
    for (int64_t i = 0; i < width; ++i) x[i] -= mean;
    const float scale = 1 / std::sqrt(dot(x, x, width) / width + op.epsilon);
    for (int64_t i = 0; i < width; ++i) x[i] = x[i] * scale * op.weight.data[i] + op.bias.data[i];
  });
}

void ReferenceBackend::multiply(Rows in, const Matrix& matrix, int64_t index, Rows out) {
  const HostMatrix& stored = on_host(matrix);
  const WeightType type = stored.type;
  const int64_t width = matrix.inputs;
  const Temporary inputs(in.count, width);
  for (int64_t row = 0; row < in.count; ++row) {
    std::copy_n(in.row(row), width, inputs->row(row));
    if (!rounds_inputs_ || stored.use == MatrixUse::kFloatProduct) continue;
    const std::span values(inputs->row(row), width);
    if (block_layout(type).values > 1) reference::round_to_int8(values);
    if (type == WeightType::kBF16) reference::round_to_bf16(values);
  }

  // A few decoded rows at a time, so that each input is fetched once for them all.
  constexpr int64_t kDecodedRows = 16;
  team().for_ranges(matrix.outputs, [&](Range outputs, int /*thread*/) {
    std::vector<float> weights;
    for (int64_t first = outputs.begin; first < outputs.end; first += kDecodedRows) {
      const int64_t count = std::min(kDecodedRows, outputs.end - first);
      weights.resize(count * width);
      stored.tensor.decode_rows(index * matrix.outputs + first, weights);
      for (int64_t row = 0; row < in.count; ++row) {
        for (int64_t i = 0; i < count; ++i) {
          out.row(row)[first + i] = dot(&weights[i * width], inputs->row(row), width);
        }
      }
    }
  });
}

void ReferenceBackend::run(const op::Linear& op) {
  for (const auto& [weights, out, bias, accumulate] : op.projections) {
    const Temporary product(op.in.count, out.width);
    multiply(op.in, *weights, 0, *product);
    for (int64_t row = 0; row < op.in.count; ++row) {
      add_scaled(bias.data, 1, bias.size, product->row(row));
      if (!accumulate) std::fill_n(out.row(row), out.width, 0.0F);
      add_scaled(product->row(row), 1, out.width, out.row(row));
    }
  }
}

void ReferenceBackend::run(const op::Rope& op) {
  constexpr int64_t kBatch = 64;  // couples whose angles are found before any head is rotated
  const Rotation& rotation = op.rotation;
  const int64_t couples = rotation.frequencies.size;
  for_each_row(op.in_out, [&](int64_t row) {
    const int32_t position = Rotation::run_start(step().positions[row], rotation.run);
    for (int64_t first = 0; first < couples; first += kBatch) {
      const int64_t count = std::min(kBatch, couples - first);
      std::array<float, kBatch> cosines;
      std::array<float, kBatch> sines;
      for (int64_t i = 0; i < count; ++i) {
        const float angle = static_cast<float>(position) * rotation.frequencies.data[first + i];
        cosines[i] = std::cos(angle) * rotation.magnitude;
        sines[i] = std::sin(angle) * rotation.magnitude;
      }
      const auto rotate = [&](float& a, float& b, int64_t i) {
        std::tie(a, b) = std::pair(a * cosines[i] - b * sines[i], a * sines[i] + b * cosines[i]);
      };
      for (int64_t head = 0; head < op.in_out.width; head += rotation.head_dim) {
        float* x = op.in_out.row(row) + head + rotation.offset;
        if (rotation.style == RopeStyle::kPairs) {
          for (int64_t i = 0; i < count; ++i) rotate(x[2 * (first + i)], x[2 * (first + i) + 1], i);
        } else {
          for (int64_t i = 0; i < count; ++i) rotate(x[first + i], x[couples + first + i], i);
        }
      }
    }
  });
}

void ReferenceBackend::run(const op::CacheWrite& op) {
  for_each_row(op.in, [&](int64_t row) {
    for (int64_t head = 0; head < op.stream->heads; ++head) {
      std::copy_n(op.in.row(row) + head * op.stream->head_dim(), op.stream->head_dim(),
                  cached(*op.stream, step().slots[row], head));
    }
  });
}

std::vector<int32_t> ReferenceBackend::visible_slots(int64_t row, Selection selection,
                                                     int64_t kv_head) const {
  const int32_t position = step().positions[row];
  if (selection.limits(position)) {
    const int32_t* selected = selection.slots_of(row, kv_head);
    return {selected, selected + selection.seen(position)};
  }
  std::vector<int32_t> slots(position + 1);
  step().list_seen_slots(row, 0, slots);
  return slots;
}

void ReferenceBackend::run(const op::PoolKeys& op) {
  const int64_t pool = op.pool();
  const int64_t width = op.in_out.width;
  for_each_row(op.in_out, [&](int64_t row) {
    const int64_t end = step().positions[row] + 1;
    if (end % pool != 0) return;
    std::vector<int32_t> slots(pool);
    step().list_seen_slots(row, end - pool, slots);
    slots.back() = step().slots[row];
    const Temporary keys(pool, width);
    const Temporary gates(pool, width);
    for (int64_t i = 0; i < pool; ++i) {
      on_host(*op.keys).decode(slots[i], std::span(keys->row(i), width));
      on_host(*op.gates).decode(slots[i], std::span(gates->row(i), width));
    }
    add_scaled(op.bias.data, 1, op.bias.size, gates->data);
    std::vector<float> weights(pool);
    for (int64_t channel = 0; channel < width; ++channel) {
      for (int64_t i = 0; i < pool; ++i) weights[i] = gates->row(i)[channel];
      reference::softmax(weights);
      float& mean = op.in_out.row(row)[channel] = 0;
      for (int64_t i = 0; i < pool; ++i) mean += weights[i] * keys->row(i)[channel];
    }
  });
}

void ReferenceBackend::run(const op::Select& op) {
  const int64_t dim = op.span * op.keys->width;
  for_each_row(op.queries, [&](int64_t row) {
    if (!op.out.limits(step().positions[row])) return;
    const std::vector<int32_t> slots = visible_slots(row, {});
    std::vector<float> scores(op.out.runs(step().positions[row]));
    for (int64_t run = 0; run < std::ssize(scores); ++run) {
      const std::optional<int64_t> source = op.row_with_key(step(), row, run);
      const float* key = source ? op.step_keys.row(*source)
                                : cached(*op.keys, slots[(run + 1) * op.out.pool - op.span]);
      for (int64_t head = 0; head < op.head_weights.width; ++head) {
        const float match = dot(op.queries.row(row) + head * dim, key, dim);
        scores[run] += op.head_weights.row(row)[head] * std::max(match, 0.0F);
      }
    }
    keep_best_runs(scores, slots, op.out, op.out.slots_of(row));
  });
}

void ReferenceBackend::run(const op::SelectByBestKey& op) {
  const int64_t dim = op.keys->width;
  for_each_row(op.queries, [&](int64_t row) {
    if (!op.out.limits(step().positions[row])) return;
    const std::vector<int32_t> slots = visible_slots(row, {});
    for (int64_t head = 0; head < op.out.heads; ++head) {
      std::vector<float> scores(op.out.runs(step().positions[row]), -INFINITY);
      for (int64_t position = 0; position < std::ssize(scores) * op.out.pool; ++position) {
        float& best = scores[position / op.out.pool];
        best = std::max(
            best, dot(op.queries.row(row) + head * dim, cached(*op.keys, slots[position]), dim));
      }
      keep_best_runs(scores, slots, op.out, op.out.slots_of(row, head));
    }
  });
}

void ReferenceBackend::run(const op::Gqa& op) {
  const int64_t dim = op.attention.keys->head_dim();
  const int64_t group = op.queries.width / op.attention.keys->width;
  for_each_row(op.queries, [&](int64_t row) {
    std::fill_n(op.out.row(row), op.out.width, 0.0F);
    for (int64_t head = 0; head < op.queries.width / dim; ++head) {
      const std::vector<int32_t> slots = visible_slots(row, op.attention.selection, head / group);
      std::vector<float> weights(slots.size());
      for (size_t i = 0; i < slots.size(); ++i) {
        const float* key = cached(*op.attention.keys, slots[i], head / group);
        weights[i] = op.attention.scale * dot(op.queries.row(row) + head * dim, key, dim);
      }
      reference::softmax(weights);
      for (size_t i = 0; i < slots.size(); ++i) {
        const float* value = cached(*op.attention.values, slots[i], head / group);
        add_scaled(value, weights[i], dim, op.out.row(row) + head * dim);
      }
    }
  });
}

// The absorbed form: queries move into the latent space, and the attended latents move out of it.
void ReferenceBackend::run(const op::Mla& op) {
  const int64_t rank = op.attention.key_up->outputs;
  const int64_t nope = op.attention.key_up->inputs;
  const int64_t rope = op.attention.latents->width - rank;
  const int64_t value_dim = op.attention.value_up->outputs;
  for (int64_t head = 0; head < op.attention.key_up->count; ++head) {
    const Rows query = op.queries.columns(head * (nope + rope), nope + rope);
    const Temporary absorbed(op.queries.count, rank);
    multiply(query.columns(0, nope), *op.attention.key_up, head, *absorbed);

    const Temporary attended(op.queries.count, rank);
    for_each_row(op.queries, [&](int64_t row) {
      const std::vector<int32_t> slots = visible_slots(row, op.attention.selection);
      std::vector<float> weights(slots.size());
      for (size_t i = 0; i < slots.size(); ++i) {
        const float* latent = cached(*op.attention.latents, slots[i]);
        weights[i] = op.attention.scale * (dot(absorbed->row(row), latent, rank) +
                                           dot(query.row(row) + nope, latent + rank, rope));
      }
      reference::softmax(weights);
      for (size_t i = 0; i < slots.size(); ++i) {
        add_scaled(cached(*op.attention.latents, slots[i]), weights[i], rank, attended->row(row));
      }
    });
    multiply(*attended, *op.attention.value_up, head, op.out.columns(head * value_dim, value_dim));
  }
}

void ReferenceBackend::run(const op::Gate& op) {
  const auto function = op.function == GateFunction::kSilu ? reference::silu : reference::sigmoid;
  for_each_row(op.in_out, [&](int64_t row) {
    for (int64_t i = 0; i < op.in_out.width; ++i)
      op.in_out.row(row)[i] *= function(op.gates.row(row)[i]);
  });
}

void ReferenceBackend::apply_mlp(Rows in, const GatedMlp& mlp, int64_t index, Rows out) {
  const Temporary gate(in.count, mlp.gate->outputs);
  const Temporary up(in.count, mlp.up->outputs);
  multiply(in, *mlp.gate, index, *gate);
  multiply(in, *mlp.up, index, *up);
  for (int64_t i = 0; i < up->count * up->width; ++i) {
    const float cut_gate = std::min(gate->data[i], mlp.limit);
    up->data[i] = (std::clamp(up->data[i], -mlp.limit, mlp.limit) + mlp.up_bias) *
                  (cut_gate * reference::sigmoid(mlp.alpha * cut_gate));
  }
  multiply(*up, *mlp.down, index, out);
}

void ReferenceBackend::run(const op::FeedForward& op) {
  const Temporary result(op.in.count, op.sum.width);
  apply_mlp(op.in, op.mlp, 0, *result);
  for (int64_t row = 0; row < op.in.count; ++row) {
    const float weight = op.gate.data != nullptr ? reference::sigmoid(*op.gate.row(row)) : 1;
    add_scaled(result->row(row), weight, op.sum.width, op.sum.row(row));
  }
}

void ReferenceBackend::run(const op::Route& op) {
  for_each_row(op.logits, [&](int64_t row) {
    std::vector<float> scores(op.logits.row(row), op.logits.row(row) + op.config.count);
    if (op.config.gating == ExpertsConfig::Gating::kSoftmax) {
      reference::softmax(scores);
    } else if (op.config.gating == ExpertsConfig::Gating::kSqrtSoftplus) {
      for (float& score : scores) score = std::sqrt(reference::softplus(score));
    } else {
      for (float& score : scores) score = reference::sigmoid(score);
    }
    std::vector<float> biased = scores;
    add_scaled(op.bias.data, 1, op.bias.size, biased.data());
    if (op.config.groups_used < op.config.groups) {
      reference::keep_best_groups(biased, op.config.groups, op.config.groups_used);
    }
    std::vector<int32_t> chosen = best_indices(biased, op.out.used);
    if (op.by_token != nullptr) {
      std::copy_n(op.by_token + step().tokens[row] * op.out.used, op.out.used, chosen.begin());
    }

    float total = 0;
    for (const int32_t expert : chosen) total += scores[expert];
    const float divisor = op.config.normalise ? total + 1e-20F : 1;
    for (int64_t i = 0; i < op.out.used; ++i) {
      op.out.experts[row * op.out.used + i] = chosen[i];
      op.out.weights[row * op.out.used + i] = scores[chosen[i]] / divisor * op.config.scale;
    }
  });
  const ExpertPlaces& places = op.out.places;
  for (int64_t row = 0; row < op.logits.count; ++row) {
    for (int32_t& expert : std::span(op.out.experts + row * op.out.used, op.out.used)) {
      const int32_t place = places.choose(expert, places.table != nullptr ? step().slots[row] : 0);
      if (places.counts != nullptr) ++places.counts[place];
      expert = places.matrix_at(place);
    }
  }
}

void ReferenceBackend::finish_experts(const op::JoinExperts& op, std::span<double> exact) {
  const auto& [in, experts, routing] = op.started;
  const Rows sum = op.sum;
  for (int64_t expert = 0; expert < experts.gate->count; ++expert) {
    std::vector<int64_t> choices;  // indices into the routing
    for (int64_t choice = 0; choice < in.count * routing.used; ++choice) {
      if (routing.experts[choice] == expert) choices.push_back(choice);
    }
    if (choices.empty()) continue;

    const Temporary inputs(std::ssize(choices), in.width);
    const Temporary results(std::ssize(choices), sum.width);
    for (int64_t i = 0; i < inputs->count; ++i) {
      std::copy_n(in.row(choices[i] / routing.used), in.width, inputs->row(i));
    }
    apply_mlp(*inputs, experts, expert, *results);
    for (int64_t i = 0; i < inputs->count; ++i) {
      const int64_t row = choices[i] / routing.used;
      const float weight = routing.weights[choices[i]];
      if (exact.empty()) {
        add_scaled(results->row(i), weight, sum.width, sum.row(row));
      } else {
        add_exact_terms(results->row(i), weight, sum.width, &exact[row * sum.width]);
      }
    }
  }
}

}  // namespace tacit
