// The reference ops of attention over a window and compressed entries.

#include <algorithm>
#include <cmath>
#include <vector>

#include "backend/reference/maths.h"
#include "backend/reference/reference_backend.h"

namespace tacit {

void ReferenceBackend::run(const op::Compress& op) {
  const int64_t width = op.out.width;
  const int64_t halves = op.halves();
  for_each_row(op.in, [&](int64_t row) {
    const std::span out(op.out.row(row), width);
    std::ranges::fill(out, 0.0F);
    if ((step().positions[row] + 1) % op.ratio != 0) return;
    const auto for_each_term = [&](const auto& body) {
      for (int64_t term = 0; term < halves * op.ratio; ++term) {
        const float* in = earlier_row(op.in, op.window, row, op.window.rows - term);
        if (in == nullptr) continue;
        const int64_t half = term / op.ratio;
        const float* values = in + half * width;
        const float* bias = op.bias.data + (term % op.ratio * halves + half) * width;
        for (int64_t i = 0; i < width; ++i)
          body(i, values[i], values[halves * width + i] + bias[i]);
      }
    };
    std::vector<float> largest(width, -INFINITY);
    std::vector<float> totals(width);
    for_each_term(
        [&](int64_t i, float /*value*/, float gate) { largest[i] = std::max(largest[i], gate); });
    for_each_term([&](int64_t i, float value, float gate) {
      const float weight = std::exp(gate - largest[i]);
      totals[i] += weight;
      out[i] += weight * value;
    });
    for (int64_t i = 0; i < width; ++i) out[i] /= totals[i];
  });
  if (op.last.rows == 0) return;
  for_each_row(op.out, [&](int64_t row) {
    const int64_t back = (step().positions[row] + 1) % op.ratio;
    const float* mean = earlier_row(op.out, op.last, row, back);
    if (back > 0 && mean != nullptr) std::copy_n(mean, width, op.out.row(row));
  });
}

void ReferenceBackend::run(const op::WriteEntries& op) {
  for_each_row(op.in, [&](int64_t row) {
    if (!op.entries.is_written_by(step(), row)) return;
    std::byte* entry = on_host(*op.entries.stream).at(step().slots[row] + 1 - op.entries.span());
    std::copy_n(op.in.row(row), op.in.width, reinterpret_cast<float*>(entry));
  });
}

void ReferenceBackend::run(const op::WindowAttention& op) {
  const int64_t dim = op.keys.width;
  for_each_row(op.queries, [&](int64_t row) {
    const int32_t position = step().positions[row];
    std::vector<const float*> seen;
    for (int64_t back = op.recent_rows(position) - 1; back >= 0; --back) {
      seen.push_back(earlier_row(op.keys, op.window, row, back));
    }
    const std::vector<int32_t> slots = visible_slots(row, op.selection);
    for (int64_t entry = 0; entry < op.seen_entries(position); ++entry) {
      seen.push_back(op.entries.is_cached(entry, position)
                         ? reinterpret_cast<const float*>(
                               on_host(*op.entries.stream).at(slots[op.entries.start(entry)]))
                         : op.last_entries.row(row));
    }
    std::fill_n(op.out.row(row), op.out.width, 0.0F);
    for (int64_t head = 0; head < op.sinks.size; ++head) {
      std::vector<float> weights(seen.size() + 1, op.sinks.data[head]);
      for (size_t i = 0; i < seen.size(); ++i) {
        weights[i] = op.scale * reference::dot(op.queries.row(row) + head * dim, seen[i], dim);
      }
      reference::softmax(weights);
      for (size_t i = 0; i < seen.size(); ++i) {
        reference::add_scaled(seen[i], weights[i], dim, op.out.row(row) + head * dim);
      }
    }
  });
}

}  // namespace tacit
