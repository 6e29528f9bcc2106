// A block runs one chain of instructions on one row, or on some of its heads.

#include "backend/cuda/kernels/hyper_connections.cuh"
#include "backend/cuda/kernels/peer_sum.cuh"
#include "backend/cuda/kernels/row_instructions.cuh"

namespace tacit::cuda {
namespace {

__device__ __forceinline__ void copy(const float* in, int width, float* out) {
  Team::block().for_each(
      fours_in(width), [&](int i) { return load_four(in, width, i); },
      [&](int i, float4 values) { store_four(out, width, i, values); });
}

__device__ __forceinline__ void clear(int width, float* out) {
  for (int i = thread_index(); i < fours_in(width); i += thread_count()) {
    store_four(out, width, i, float4{});
  }
}

__device__ __forceinline__ void move_out(float* from, int width, const Staged& to) {
  Team::block().for_each(
      fours_in(width), [&](int i) { return load_four(from, width, i); },
      [&](int i, float4 values) {
        store_four(to, width, i, values);
        store_four(from, width, i, float4{});
      });
}

__device__ __forceinline__ void add_staged(const float* in, const Staged& added, int width,
                                           float* out) {
  Team::block().for_each(
      fours_in(width),
      [&](int i) { return add_fours(load_four(in, width, i), load_four(added, width, i)); },
      [&](int i, float4 values) { store_four(out, width, i, values); });
}

__device__ __forceinline__ void add_peers(const PeerSum& peers, const float* base, int width,
                                          float* part) {
  const int runs = width / kRunValues;
  const int own = thread_index() < runs ? thread_index() : fours_in(width);
  const ThreadFours sum = sum_over_peers(
      peers, {peers, runs}, {load_four(part, width, own), load_four(part, width, own + runs)});
  store_four(part, width, own, add_fours(load_four(base, width, own), sum[0]));
  store_four(part, width, own + runs, add_fours(load_four(base, width, own + runs), sum[1]));
}

__device__ __forceinline__ void gate(const RowInstruction& op, const float* gates, float* x,
                                     int64_t row) {
  const bool silu = op.kind == RowInstruction::Kind::kSiluGate;
  Team::block().for_each(
      fours_in(op.width),
      [&](int i) { return std::array{load_four(x, op.width, i), load_four(gates, op.width, i)}; },
      [&](int i, const std::array<float4, 2>& loaded) {
        const float4 values = map_four(loaded[0], loaded[1], [&](float value, float opening) {
          return value * (sigmoid(opening) * (silu ? opening : 1));
        });
        store_four(x, op.width, i, values);
        if (op.staged.data != nullptr) store_four(op.staged.from_row(row), op.width, i, values);
      });
}

__device__ __forceinline__ void execute(const RowInstruction& op, const StepRow* step,
                                        const PeerSum& peers, RowBlock block) {
  using Kind = RowInstruction::Kind;
  if (op.prepares_attention()) return prepare_attention(op, block, step);
  const int64_t row = block.row;
  const auto in = [&] { return op.in + row * op.in_stride; };
  const auto out = [&] { return op.out + row * op.out_stride; };
  switch (op.kind) {
    case Kind::kCopy:
      return copy(in(), op.width, out());
    case Kind::kClear:
      return clear(op.width, out());
    case Kind::kMove:
      return move_out(out(), op.width, op.staged.from_row(row));
    case Kind::kAdd:
      return add_staged(in(), op.staged.from_row(row), op.width, out());
    case Kind::kPeerSum:
      return add_peers(peers, in(), op.width, out());
    case Kind::kGather:
      return copy(op.in + step[row].output_source * op.in_stride, op.width, out());
    case Kind::kSigmoidGate:
    case Kind::kSiluGate:
      return gate(op, in(), out(), row);
    case Kind::kMerge:
      return merge_streams(op, in(), out(), row);
    case Kind::kSpread:
      return spread_streams(op, const_cast<float*>(in()), out(), row);
    default:
      return;
  }
}

__global__ void __launch_bounds__(kMostRowThreads)
    run_rows(const __grid_constant__ RowProgram program) {
  allow_next_kernel();
  const RowBlock block{blockIdx.x, static_cast<int>(blockIdx.y)};
  run_instructions(program, block, [&](const RowInstruction& op) {
    execute(op, program.step, program.peers, block);
  });
}

}  // namespace

int row_threads(int width) {
  return threads_for(width);
}

void run_row_program(Stream& stream, const RowBlocks& job) {
  stream.launch(run_rows, {blocks(job.rows, job.blocks_per_row), job.threads, kLanes * 4},
                job.program);
}

}  // namespace tacit::cuda
