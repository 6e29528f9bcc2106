// The steps within a chained step, with a thread for each sequence.

#include "backend/cuda/kernels/chain_layout.h"
#include "backend/cuda/kernels/common.cuh"

namespace tacit::cuda {
namespace {

constexpr int kRowWords = sizeof(StepRow) / sizeof(int32_t);

// Row `index`, which writes its cache entries at `place` of the root's page table.
__device__ __forceinline__ StepRow row_at(const ChainLayout& job, const ChainRoot& root, int index,
                                          int position, int place) {
  const int32_t* pages = reinterpret_cast<const int32_t*>(job.rows) + root.page_table;
  return {.position = position,
          .slot = pages[place / kPageSlots] * kPageSlots + place % kPageSlots,
          .page_table = root.page_table - index * kRowWords};
}

// The first guess repeats a row that has its entries, perhaps in a shared page, so it writes to the
// root's slot, which is still free.
__device__ __forceinline__ void lay_out_guess(const ChainLayout& job, const ChainRoot& root,
                                              int sequence, TokenId token) {
  const int position = root.position - 1 + job.pass;
  StepRow row;
  if (position + 2 < root.chain.end) {
    row = row_at(job, root, sequence, position, std::max(position, root.position));
    row.token = token;
    row.output_source = root.chain.source;
  }
  job.rows[sequence] = row;
}

__device__ __forceinline__ void lay_out_chain(const ChainLayout& job, const ChainRoot& root,
                                              int first_row) {
  for (int depth = 0; depth <= job.drafts; ++depth) {
    const int index = first_row + depth;
    const int position = root.position + depth;
    StepRow row;
    Draw draw;
    if (position < root.chain.end) {
      row = row_at(job, root, index, position, position);
      row.token = job.verified[index];
      row.output_source = index;
      row.earlier_rows = depth;
      draw = root.chain.draw;
      draw.key = draw_key(root.chain.seed, position + 1);
    }
    job.rows[index] = row;
    job.draws[index] = draw;
  }
}

// Returns the tip, and gives each row the token that follows it.
__device__ __forceinline__ ChainTip accept_drafts(const ChainLayout& job, const ChainRoot& root,
                                                  int first_row) {
  const TokenId* sampled = job.sampled + first_row;
  for (int depth = 0; depth <= job.drafts; ++depth) {
    job.rows[first_row + depth].token = std::max(sampled[depth], 0);
  }
  const int drafts = std::min(job.drafts, root.chain.end - 1 - root.position);
  int accepted = 0;
  while (accepted < drafts && sampled[accepted] == job.verified[first_row + accepted + 1]) {
    ++accepted;
  }
  return {std::max(sampled[accepted], 0), root.position + accepted + 1, first_row + accepted};
}

__global__ void __launch_bounds__(kLanes) lay_out(const __grid_constant__ ChainLayout job) {
  begin_kernel();
  const int sequence = static_cast<int>(blockIdx.x) * kLanes + thread_index();
  if (sequence >= job.sequences) return;
  const int first_row = sequence * (1 + job.drafts);
  ChainRoot root = job.roots[sequence];
  if (job.pass > job.drafts) {
    job.tips[sequence] = accept_drafts(job, root, first_row);
    return;
  }

  if (root.token < 0) {
    const ChainTip tip = job.tips[drawn_token(root.token)];
    root.token = tip.token;
    root.position = tip.position;
    root.chain.source = tip.source;
    job.roots[sequence] = root;
  }
  const TokenId token = job.pass == 0 ? root.token : std::max(job.sampled[sequence], 0);
  job.verified[first_row + job.pass] = token;
  if (job.pass < job.drafts) {
    lay_out_guess(job, root, sequence, token);
  } else {
    lay_out_chain(job, root, first_row);
  }
}

}  // namespace

void lay_out_chains(Stream& stream, const ChainLayout& layout) {
  stream.launch(lay_out, {blocks((layout.sequences + kLanes - 1) / kLanes), kLanes}, layout);
  stream.fence();  // other kernels read the step before they wait for earlier ones
}

}  // namespace tacit::cuda
