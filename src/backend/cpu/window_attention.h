#pragma once

#include <vector>

#include "backend/cpu/attention.h"

namespace tacit::cpu {

// op::WindowAttention. Each sequence's window and new keys are first laid end to end in the cache's
// form, so a key has the same bits whether it comes from the step or from the state.
class WindowAttention final : private KeyLists {
 public:
  WindowAttention(const Context& context, Attention& attention)
      : context_(context), attention_(attention) {}

  void run(const Step& step, const StatePool& pool, const op::WindowAttention& op);

 private:
  void stage_keys(const StatePool& pool);
  int64_t count(int64_t row) const override;
  void list(int64_t row, int64_t first, std::span<const std::byte*> out) const override;

  Context context_;
  Attention& attention_;
  const Step* step_ = nullptr;
  const op::WindowAttention* op_ = nullptr;
  std::vector<const float*> sources_;  // of the staged keys
  std::vector<int64_t> own_keys_;      // each row's number among those
  int64_t first_last_entry_ = 0;       // those of all rows follow the keys
  InputBuffer staged_;
};

}  // namespace tacit::cpu
