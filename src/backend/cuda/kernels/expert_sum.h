#pragma once

#include "backend/cuda/kernels/staged.h"
#include "backend/cuda/kernels/weights.h"
#include "backend/op_arguments.h"

namespace tacit::cuda {

// The down products of a few rows' experts, weighted and added to the rows in the same launch. Rows
// that have an expert in common each read it. It must come after the gated product.
struct ExpertSum {
  static constexpr int kMostRows = 4;
  static constexpr int kMostExperts = 9;  // of a row, with the shared one

  // In any form but kStored.
  struct Down {
    Weights weights;
    Staged in;
  };

  Down routed;  // with an input for each choice
  Down shared;  // with one for each row; its data is null if there is none
  Routing routing;
  Rows sum;
  int32_t strips_each = 1;  // of a block; set by the launch
};

void sum_experts(Stream& stream, const ExpertSum& job);

}  // namespace tacit::cuda
