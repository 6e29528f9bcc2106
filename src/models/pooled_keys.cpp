#include "models/pooled_keys.h"

#include <vector>

namespace tacit {

PooledKeys::PooledKeys(Backend& backend, int64_t dim, int64_t pool, StepShape most)
    : backend_(backend),
      dim_(dim),
      pool_(pool),
      most_output_rows_(most.output_rows),
      remembered_(allocate_aligned_rows(backend, most.rows, 3 * dim)) {
  const std::vector<float> zeros(remembered_.count * remembered_.stride);
  backend.write(std::as_bytes(std::span(zeros)), reinterpret_cast<std::byte*>(remembered_.data));
}

void PooledKeys::declare_layer(int64_t index, Vector bias) {
  layers_[index] = {.bias = bias,
                    .window = {backend_.declare_state((pool_ - 1) * 2 * dim_), pool_ - 1},
                    .entries = backend_.declare_entries(dim_, pool_),
                    .kept = allocate_aligned_rows(backend_, most_output_rows_, remembered_.width)};
}

Rows PooledKeys::pool(Ops& ops, int64_t index, int64_t rows) const {
  const Layer& own = layers_.at(index);
  ops.enqueue(op::Compress{inputs(rows), own.bias, own.window, pool_, pooled(rows)});
  ops.enqueue(op::SaveWindow{inputs(rows), own.window});
  return pooled(rows);
}

void PooledKeys::store(Ops& ops, int64_t index, int64_t rows) const {
  ops.enqueue(op::WriteEntries{pooled(rows), layers_.at(index).entries});
}

void PooledKeys::select(Ops& ops, int64_t index, Rows queries, Rows head_weights,
                        const Selection& out) const {
  const Entries& entries = layers_.at(index).entries;
  ops.enqueue(op::Select{queries, head_weights, entries.stream, out, entries.span(),
                         pooled(queries.count)});
}

void PooledKeys::keep_outputs(Ops& ops, int64_t index, StepShape shape) const {
  const auto own = layers_.find(index);
  if (own == layers_.end() || shape.output_rows == 0) return;
  ops.enqueue(
      op::GatherOutputs{remembered_.first(shape.rows), own->second.kept.first(shape.output_rows)});
}

// Accepted rows that lay off their tree's first path have not stored their pools' keys.
void PooledKeys::accept(Ops& ops, int64_t rows) const {
  for (const auto& [index, own] : layers_) {
    ops.enqueue(op::GatherOutputs{own.kept, remembered_.first(rows)});
    store(ops, index, rows);
    ops.enqueue(op::SaveWindow{inputs(rows), own.window});
  }
}

}  // namespace tacit
