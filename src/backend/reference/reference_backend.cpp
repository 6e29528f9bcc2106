#include "backend/reference/reference_backend.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/exact_sum.h"
#include "backend/reference/maths.h"
#include "base/error.h"

namespace tacit {
namespace {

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

void add_scaled(const float* values, float factor, int64_t count, float* sum) {
  for (int64_t i = 0; i < count; ++i) sum[i] += factor * values[i];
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

void ReferenceBackend::embed(const Matrix& table, int64_t first_token, Rows out) {
  const HostMatrix& stored = on_host(table);
  for_each_row(out, [&](int64_t row) {
    const std::span values(out.row(row), out.width);
    const int64_t own = step().tokens[row] - first_token;
    if (own >= 0 && own < table.outputs) {
      stored.tensor.decode_rows(own, values);
    } else {
      std::ranges::fill(values, 0.0F);
    }
  });
}

void ReferenceBackend::gather_outputs(Rows in, Rows out) {
  for_each_row(out, [&](int64_t row) {
    std::copy_n(in.row(step().output_rows[row]), in.width, out.row(row));
  });
}

void ReferenceBackend::rms_norm(Rows in, Vector weight, float epsilon, Rows out) {
  for_each_row(in, [&](int64_t row) {
    for (int64_t first = 0; first < in.width; first += weight.size) {
      const float* x = in.row(row) + first;
      const float scale = 1 / std::sqrt(dot(x, x, weight.size) / weight.size + epsilon);
      for (int64_t i = 0; i < weight.size; ++i) {
        out.row(row)[first + i] = x[i] * scale * weight.data[i];
      }
    }
  });
}

void ReferenceBackend::layer_norm(Rows in_out, Vector weight, Vector bias, float epsilon) {
  const int64_t width = in_out.width;
  for_each_row(in_out, [&](int64_t row) {
    float* x = in_out.row(row);
    const float mean = std::accumulate(x, x + width, 0.0F) / width;
    for (int64_t i = 0; i < width; ++i) x[i] -= mean;
    const float scale = 1 / std::sqrt(dot(x, x, width) / width + epsilon);
    for (int64_t i = 0; i < width; ++i) x[i] = x[i] * scale * weight.data[i] + bias.data[i];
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

void ReferenceBackend::linear(Rows in, std::span<const Projection> projections) {
  for (const auto& [weights, out, bias, accumulate] : projections) {
    const Temporary product(in.count, out.width);
    multiply(in, *weights, 0, *product);
    for (int64_t row = 0; row < in.count; ++row) {
      add_scaled(bias.data, 1, bias.size, product->row(row));
      if (!accumulate) std::fill_n(out.row(row), out.width, 0.0F);
      add_scaled(product->row(row), 1, out.width, out.row(row));
    }
  }
}

void ReferenceBackend::rope(Rows in_out, const Rotation& rotation) {
  const int64_t couples = rotation.frequencies.size;
  const bool pairs = rotation.style == RopeStyle::kPairs;
  for_each_row(in_out, [&](int64_t row) {
    for (int64_t i = 0; i < couples; ++i) {
      const float angle = static_cast<float>(step().positions[row]) * rotation.frequencies.data[i];
      const float cosine = std::cos(angle) * rotation.magnitude;
      const float sine = std::sin(angle) * rotation.magnitude;
      for (int64_t head = 0; head < in_out.width; head += rotation.head_dim) {
        float* x = in_out.row(row) + head + rotation.offset;
        float& a = x[pairs ? 2 * i : i];
        float& b = x[pairs ? 2 * i + 1 : i + couples];
        const float rotated_a = a * cosine - b * sine;
        b = a * sine + b * cosine;
        a = rotated_a;
      }
    }
  });
}

void ReferenceBackend::cache_write(Rows in, const CacheStream& stream) {
  for_each_row(in, [&](int64_t row) {
    for (int64_t head = 0; head < stream.heads; ++head) {
      std::copy_n(in.row(row) + head * stream.head_dim(), stream.head_dim(),
                  cached(stream, step().slots[row], head));
    }
  });
}

std::vector<int32_t> ReferenceBackend::visible_slots(int64_t row, Selection selection) const {
  const int32_t position = step().positions[row];
  if (selection.limits(position)) {
    const int32_t* selected = selection.slots + row * selection.top_k;
    return {selected, selected + selection.top_k};
  }
  std::vector<int32_t> slots(position + 1);
  step().list_seen_slots(row, 0, slots);
  return slots;
}

void ReferenceBackend::select(Rows queries, Rows head_weights, const CacheStream& keys,
                              Selection out) {
  for_each_row(queries, [&](int64_t row) {
    if (!out.limits(step().positions[row])) return;
    const std::vector<int32_t> slots = visible_slots(row, {});
    std::vector<float> scores(slots.size());
    for (size_t position = 0; position < slots.size(); ++position) {
      for (int64_t head = 0; head < head_weights.width; ++head) {
        const float* query = queries.row(row) + head * keys.width;
        const float match = dot(query, cached(keys, slots[position]), keys.width);
        scores[position] += head_weights.row(row)[head] * std::max(match, 0.0F);
      }
    }
    std::vector<int32_t> positions = best_indices(scores, out.top_k);
    std::ranges::sort(positions);
    for (int64_t i = 0; i < out.top_k; ++i) out.slots[row * out.top_k + i] = slots[positions[i]];
  });
}

void ReferenceBackend::grouped_attention(Rows queries, const GroupedAttention& attention,
                                         Rows out) {
  const int64_t dim = attention.keys->head_dim();
  const int64_t group = queries.width / attention.keys->width;
  for_each_row(queries, [&](int64_t row) {
    const std::vector<int32_t> slots = visible_slots(row, {});
    std::vector<float> weights(slots.size());
    std::fill_n(out.row(row), out.width, 0.0F);
    for (int64_t head = 0; head < queries.width / dim; ++head) {
      for (size_t i = 0; i < slots.size(); ++i) {
        const float* key = cached(*attention.keys, slots[i], head / group);
        weights[i] = attention.scale * dot(queries.row(row) + head * dim, key, dim);
      }
      reference::softmax(weights);
      for (size_t i = 0; i < slots.size(); ++i) {
        const float* value = cached(*attention.values, slots[i], head / group);
        add_scaled(value, weights[i], dim, out.row(row) + head * dim);
      }
    }
  });
}

// The absorbed form: queries move into the latent space, and the attended latents move out of it.
void ReferenceBackend::latent_attention(Rows queries, const LatentAttention& attention, Rows out) {
  const int64_t rank = attention.key_up->outputs;
  const int64_t nope = attention.key_up->inputs;
  const int64_t rope = attention.latents->width - rank;
  const int64_t value_dim = attention.value_up->outputs;
  for (int64_t head = 0; head < attention.key_up->count; ++head) {
    const Rows query = queries.columns(head * (nope + rope), nope + rope);
    const Temporary absorbed(queries.count, rank);
    multiply(query.columns(0, nope), *attention.key_up, head, *absorbed);

    const Temporary attended(queries.count, rank);
    for_each_row(queries, [&](int64_t row) {
      const std::vector<int32_t> slots = visible_slots(row, attention.selection);
      std::vector<float> weights(slots.size());
      for (size_t i = 0; i < slots.size(); ++i) {
        const float* latent = cached(*attention.latents, slots[i]);
        weights[i] = attention.scale * (dot(absorbed->row(row), latent, rank) +
                                        dot(query.row(row) + nope, latent + rank, rope));
      }
      reference::softmax(weights);
      for (size_t i = 0; i < slots.size(); ++i) {
        add_scaled(cached(*attention.latents, slots[i]), weights[i], rank, attended->row(row));
      }
    });
    multiply(*attended, *attention.value_up, head, out.columns(head * value_dim, value_dim));
  }
}

void ReferenceBackend::apply_mlp(Rows in, const GatedMlp& mlp, int64_t index, Rows out) {
  const Temporary gate(in.count, mlp.gate->outputs);
  const Temporary up(in.count, mlp.up->outputs);
  multiply(in, *mlp.gate, index, *gate);
  multiply(in, *mlp.up, index, *up);
  for (int64_t i = 0; i < up->count * up->width; ++i) {
    up->data[i] *= gate->data[i] * reference::sigmoid(gate->data[i]);
  }
  multiply(*up, *mlp.down, index, out);
}

void ReferenceBackend::feed_forward(Rows in, const GatedMlp& mlp, Rows sum) {
  const Temporary result(in.count, sum.width);
  apply_mlp(in, mlp, 0, *result);
  for (int64_t row = 0; row < in.count; ++row) {
    add_scaled(result->row(row), 1, sum.width, sum.row(row));
  }
}

void ReferenceBackend::route(Rows logits, Vector bias, const ExpertsConfig& config, Routing out) {
  for_each_row(logits, [&](int64_t row) {
    std::vector<float> scores(logits.row(row), logits.row(row) + config.count);
    if (config.gating == ExpertsConfig::Gating::kSoftmax) {
      reference::softmax(scores);
    } else {
      for (float& score : scores) score = reference::sigmoid(score);
    }
    std::vector<float> biased = scores;
    add_scaled(bias.data, 1, bias.size, biased.data());
    if (config.groups_used < config.groups) {
      reference::keep_best_groups(biased, config.groups, config.groups_used);
    }
    const std::vector<int32_t> chosen = best_indices(biased, out.used);

    float total = 0;
    for (const int32_t expert : chosen) total += scores[expert];
    const float divisor = config.normalise ? total + 1e-20F : 1;
    for (int64_t i = 0; i < out.used; ++i) {
      out.experts[row * out.used + i] = chosen[i];
      out.weights[row * out.used + i] = scores[chosen[i]] / divisor * config.scale;
    }
  });
  const ExpertPlaces& places = out.places;
  for (int64_t row = 0; row < logits.count; ++row) {
    for (int32_t& expert : std::span(out.experts + row * out.used, out.used)) {
      const int32_t place = places.choose(expert, places.table != nullptr ? step().slots[row] : 0);
      if (places.counts != nullptr) ++places.counts[place];
      expert = places.matrix_at(place);
    }
  }
}

void ReferenceBackend::start_experts(Rows in, const GatedMlp& experts, Routing routing) {
  started_ = {in, experts, routing};
}

void ReferenceBackend::finish_experts(Rows sum, std::span<double> exact) {
  const auto& [in, experts, routing] = started_;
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
