#include "backend/cpu/window_attention.h"

#include <algorithm>

#include "base/error.h"

namespace tacit::cpu {

void WindowAttention::run(const Step& step, const StatePool& pool, const op::WindowAttention& op) {
  check(step.ancestors.empty(), "entries are written by chains of rows");
  step_ = &step;
  op_ = &op;
  stage_keys(pool);
  attention_.run(step, {.queries = HeadRows::split(op.queries, op.sinks.size),
                        .scale = op.scale,
                        .out = HeadRows::split(op.out, op.sinks.size),
                        .lists = this,
                        .sinks = op.sinks.data});
}

void WindowAttention::stage_keys(const StatePool& pool) {
  const auto& [state, window_rows] = op_->window;
  const int64_t width = op_->keys.width;
  sources_.clear();
  own_keys_.clear();
  for (int64_t sequence = 0; sequence < step_->sequences(); ++sequence) {
    const Range rows{step_->row_offsets[sequence], step_->row_offsets[sequence + 1]};
    const int64_t start = rows.size() > 0 ? step_->positions[rows.begin] : 0;
    for (int64_t position = std::max<int64_t>(start - window_rows, 0); position < start;
         ++position) {
      sources_.push_back(pool.at(step_->states[sequence], state) + position % window_rows * width);
    }
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      own_keys_.push_back(std::ssize(sources_));
      sources_.push_back(op_->keys.row(row));
    }
  }
  first_last_entry_ = std::ssize(sources_);
  for (int64_t row = 0; row < op_->last_entries.count; ++row)
    sources_.push_back(op_->last_entries.row(row));
  staged_.reserve(std::ssize(sources_), width, context_.cache_form());
  constexpr int64_t kKeysWorthAThread = 16;
  const auto stage = [&](Range keys, int /*thread*/) {
    for (int64_t key = keys.begin; key < keys.end; ++key) {
      context_.kernels.prepare_input(sources_[key], width, context_.cache_form(), staged_.row(key));
    }
  };
  context_.team.for_ranges(std::ssize(sources_), stage, kKeysWorthAThread);
}

int64_t WindowAttention::count(int64_t row) const {
  return op_->recent_rows(step_->positions[row]) + op_->seen_entries(step_->positions[row]);
}

void WindowAttention::list(int64_t row, int64_t first, std::span<const std::byte*> out) const {
  const int32_t position = step_->positions[row];
  const int64_t recent = op_->recent_rows(position);
  const int64_t sequence = step_->sequence_of(row);
  const int32_t* selected =
      op_->selection.limits(position) ? op_->selection.slots_of(row) : nullptr;
  for (int64_t i = 0; i < std::ssize(out); ++i) {
    const int64_t entry = first + i - recent;
    if (entry < 0) {
      out[i] = staged_.row(own_keys_[row] + 1 + entry);
    } else if (!op_->entries.is_cached(entry, position)) {
      out[i] = staged_.row(first_last_entry_ + row);
    } else {
      const auto start = static_cast<int32_t>(op_->entries.start(entry));
      out[i] = on_host(*op_->entries.stream)
                   .at(selected != nullptr ? selected[start] : step_->slot_of(sequence, start));
    }
  }
}

}  // namespace tacit::cpu
