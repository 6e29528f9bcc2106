// The emulator must compute what a card does, and catch the mistakes that it is there to catch.

#include "cuda/emulator/emulator.h"

#include <cuda_runtime.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "backend/cuda/kernels/ptx.cuh"

namespace tacit::cuda {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::IsNan;

constexpr int kValues = 256;
constexpr size_t kBytes = kValues * sizeof(float);

struct Data {
  float* values;
  bool flawed;
};

float* shared_floats() {
  return reinterpret_cast<float*>(shared_memory());
}

__global__ void add_one(const Data data) {
  data.values[threadIdx.x] += 1;
}

class Emulator : public ::testing::Test {
 public:
  Emulator() {
    std::iota(counting_.begin(), counting_.end(), 0.F);
    cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&side_, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&event_, cudaEventDisableTiming);
    cudaMalloc(&values_, kBytes);
    reset();
  }

  ~Emulator() override {
    cudaFree(values_);
    cudaEventDestroy(event_);
    cudaStreamDestroy(side_);
    cudaStreamDestroy(stream_);
  }

  void reset() { cudaMemcpyAsync(values_, counting_.data(), kBytes, cudaMemcpyDefault, stream_); }

  std::vector<float> fetch() const {
    std::vector<float> copy(kValues);
    EXPECT_EQ(cudaMemcpyAsync(copy.data(), values_, kBytes, cudaMemcpyDefault, stream_),
              cudaSuccess);
    return copy;
  }

  cudaLaunchConfig_t config(unsigned threads = kValues) { return {1, threads, kBytes, stream_}; }

  cudaError_t start(void (*kernel)(Data), const cudaLaunchConfig_t& how, bool flawed = false) {
    return cudaLaunchKernelEx(&how, kernel, {values_, flawed});
  }

  std::vector<float> run(void (*kernel)(Data), bool flawed = false, unsigned threads = kValues) {
    reset();
    EXPECT_EQ(start(kernel, config(threads), flawed), cudaSuccess);
    return fetch();
  }

  // Makes `waiter` wait for what `earlier` has been given so far.
  void order(cudaStream_t earlier, cudaStream_t waiter) const {
    EXPECT_EQ(cudaEventRecord(event_, earlier), cudaSuccess);
    EXPECT_EQ(cudaStreamWaitEvent(waiter, event_), cudaSuccess);
  }

  std::vector<float> counting_ = std::vector<float>(kValues);
  cudaStream_t stream_ = nullptr;
  cudaStream_t side_ = nullptr;
  cudaEvent_t event_ = nullptr;
  float* values_ = nullptr;
};

TEST_F(Emulator, ShowsAMissingBarrier) {
  const auto reverse = [](Data data) {
    shared_floats()[threadIdx.x] = data.values[threadIdx.x];
    if (!data.flawed) __syncthreads();
    data.values[threadIdx.x] = shared_floats()[kValues - 1 - threadIdx.x];
  };
  EXPECT_EQ(run(reverse), std::vector(counting_.rbegin(), counting_.rend()));
  EXPECT_THAT(run(reverse, true), ::testing::Contains(IsNan()));
}

TEST_F(Emulator, LandsACopyOnlyAtItsWait) {
  const auto copy = [](Data data) {
    const size_t first = size_t{4} * threadIdx.x;
    start_copy(shared_floats() + first, data.values + first, true);
    commit_copies();
    if (!data.flawed) commit_copies();
    wait_for_copies<1>();
    std::copy_n(shared_floats() + first, 4, data.values + first);
  };
  EXPECT_EQ(run(copy, false, kValues / 4), counting_);
  EXPECT_THAT(run(copy, true, kValues / 4), Each(IsNan()));
}

TEST_F(Emulator, ComputesWarpCollectivesAndLetsThreadsExit) {
  const std::vector<float> got = run([](Data data) {
    if (threadIdx.x >= 40) return;
    const int lane = static_cast<int>(threadIdx.x % 32);
    const int results[] = {__shfl_sync(~0U, lane, 7),
                           __shfl_xor_sync(~0U, lane, 4),
                           __shfl_up_sync(~0U, lane, 2),
                           __reduce_add_sync(~0U, lane),
                           __reduce_min_sync(~0U, lane - 3),
                           __popc(__ballot_sync(~0U, lane % 2)),
                           __syncthreads_or(threadIdx.x == 39 ? 1 : 0)};
    if (lane == 5) std::ranges::copy(results, data.values + threadIdx.x / 32 * std::size(results));
  });
  EXPECT_THAT(std::vector(got.begin(), got.begin() + 14),
              ::testing::ElementsAre(7, 1, 3, 496, -3, 16, 1, 7, 1, 3, 28, -3, 4, 1));
}

TEST_F(Emulator, MultipliesTilesLoadedFromSharedMemory) {
  // The square of a 16 x 16 matrix, whose values count from 0.
  const auto square = [](Data data) {
    const size_t lane = threadIdx.x;
    auto* pairs = reinterpret_cast<uint32_t*>(shared_memory());
    for (size_t i = lane; i < kValues / 2; i += 32) {
      pairs[i] = make_pair(data.values[2 * i], data.values[2 * i + 1]);
    }
    __syncwarp();
    const uint32_t* row = pairs + lane % 16 * 8 + lane / 16 * 4;
    const uint4 a = load_matrices(row);
    const uint4 b = load_transposed_matrices(row);
    float* out = data.values + lane / 4 * 16 + lane % 4 * 2;
    for (const uint2 half : {uint2{b.x, b.y}, uint2{b.z, b.w}}) {
      float4 sums{1, 1, 1, 1};
      multiply_tiles(sums, a, half);
      *reinterpret_cast<float2*>(out) = {sums.x, sums.y};
      *reinterpret_cast<float2*>(out + kValues / 2) = {sums.z, sums.w};
      out += 8;
    }
  };
  std::vector<float> expected(kValues, 1);
  for (int i = 0; i < kValues; ++i) {
    const int row = i - i % 16;
    for (int k = 0; k < 16; ++k) expected[i] += (row + k) * (k * 16 + i % 16);
  }
  EXPECT_EQ(run(square, false, 32), expected);
}

// The fragments are filled by the PTX manual's formulas for mma.m16n8k32.
TEST_F(Emulator, MultipliesTilesOfSignedBytes) {
  static constexpr auto kA = [](int row, int k) { return (37 * row + 11 * k) % 256 - 128; };
  static constexpr auto kB = [](int k, int column) { return (k * k + 29 * column) % 256 - 128; };
  const auto multiply = [](Data data) {
    const int group = static_cast<int>(threadIdx.x) / 4;
    const int place = static_cast<int>(threadIdx.x) % 4;
    std::array<int8_t, 16> a{};
    std::array<int8_t, 8> b{};
    for (int i = 0; i < 16; ++i) {
      a[i] = static_cast<int8_t>(kA(group + i / 4 % 2 * 8, 4 * place + i % 4 + i / 8 * 16));
    }
    for (int i = 0; i < 8; ++i)
      b[i] = static_cast<int8_t>(kB(4 * place + i % 4 + i / 4 * 16, group));
    const auto sums = std::bit_cast<std::array<int32_t, 4>>(
        multiply_int8_tiles(std::bit_cast<uint4>(a), std::bit_cast<uint2>(b), 1000));
    for (int i = 0; i < 4; ++i) {
      data.values[(group + i / 2 * 8) * 8 + 2 * place + i % 2] = static_cast<float>(sums[i]);
    }
  };
  const std::vector<float> got = run(multiply, false, 32);
  for (int i = 0; i < 16 * 8; ++i) {
    int expected = 1000;
    for (int k = 0; k < 32; ++k) expected += kA(i / 8, k) * kB(k, i % 8);
    EXPECT_EQ(got[i], expected) << i;
  }
}

TEST(EmulatedArithmetic, AFusedProductOfPairsRoundsOnce) {
  // 1.0625^2 lies midway between two BF16 values, and the tiny addend decides.
  const uint32_t factor = make_pair(1.0625F, 1.0625F);
  EXPECT_EQ(fma_pairs(factor, factor, make_pair(0x1p-40F, -0x1p-40F)),
            make_pair(1.125F + 0x1p-7F, 1.125F));
}

TEST_F(Emulator, StopsAtDivergentBarriersAndDeadlocks) {
  const auto two_barriers = [](Data /*data*/) {
    if (threadIdx.x < 32) return __syncthreads();
    __syncthreads();
  };
  const auto half_a_warp = [](Data /*data*/) {
    if (threadIdx.x % 2 == 0) __syncwarp();
    __syncthreads();
  };
  EXPECT_DEATH(run(two_barriers), "threads diverge");
  EXPECT_DEATH(run(half_a_warp), "deadlock");
}

TEST_F(Emulator, StopsAtOverrunsAndMisalignment) {
  const char* overrun = "bad access|AddressSanitizer";
  EXPECT_DEATH(run(add_one, false, kValues + 1), overrun);
  EXPECT_DEATH(run([](Data /*data*/) { shared_floats()[threadIdx.x + 1] = 0; }), overrun);
  EXPECT_DEATH(run([](Data data) { *reinterpret_cast<float4*>(data.values + 1) = {}; }),
               "misaligned");
  EXPECT_DEATH(run([](Data data) {
                 const float4 four = *reinterpret_cast<float4*>(data.values + 2);
                 *reinterpret_cast<float4*>(data.values) = four;
               }),
               "misaligned");
}

TEST_F(Emulator, KeepsHostAndDeviceMemoryApart) {
  EXPECT_DEATH(values_[0] = 1, "host code|AddressSanitizer");
  EXPECT_NE(cudaMemcpyAsync(values_, counting_.data(), kBytes, cudaMemcpyDeviceToHost, stream_),
            cudaSuccess);
  EXPECT_NE(cudaMemcpyAsync(values_ + 1, counting_.data(), kBytes, cudaMemcpyDefault, stream_),
            cudaSuccess);
  const cudaLaunchConfig_t how = config();
  const auto run_on_host_memory = [&] {
    cudaLaunchKernelEx(&how, add_one, {counting_.data()});
    fetch();
  };
  EXPECT_DEATH(run_on_host_memory(), "host pointer|AddressSanitizer");
}

TEST_F(Emulator, EnforcesTheLimitsOfALaunch) {
  constexpr auto kShared = cudaFuncAttributeMaxDynamicSharedMemorySize;
  EXPECT_NE(start(add_one, config(1025)), cudaSuccess);
  EXPECT_NE(start(add_one, {0, 1, 0, stream_}), cudaSuccess);
  EXPECT_NE(start(add_one, {{1, 65536}, 1, 0, stream_}), cudaSuccess);
  EXPECT_NE(start(add_one, {1, 1, 49 << 10, stream_}), cudaSuccess);
  EXPECT_NE(cudaFuncSetAttribute(add_one, kShared, 100 << 10), cudaSuccess);
  EXPECT_EQ(cudaFuncSetAttribute(add_one, kShared, 99 << 10), cudaSuccess);
  EXPECT_EQ(start(add_one, {1, 1, 49 << 10, stream_}), cudaSuccess);
  void* memory = nullptr;
  EXPECT_EQ(cudaMalloc(&memory, emulator::kSm120.memory_bytes), cudaErrorMemoryAllocation);
  emulator::use_card(emulator::kSm120);
}

TEST_F(Emulator, RunsNothingUntilTheHostWaits) {
  float* pinned = nullptr;
  cudaHostAlloc(&pinned, kBytes, cudaHostAllocDefault);
  cudaMemcpyAsync(pinned, values_, kBytes, cudaMemcpyDefault, stream_);
  EXPECT_THAT(pinned[1], IsNan());
  cudaStreamSynchronize(stream_);
  EXPECT_EQ(pinned[1], 1);
  cudaFreeHost(pinned);
}

TEST_F(Emulator, ShowsAMissingWaitBetweenStreams) {
  const auto always_right = [&](bool waits) {
    bool right = true;
    for (int trial = 0; trial < 30; ++trial) {
      cudaDeviceSynchronize();
      cudaMemsetAsync(values_, 0, kBytes, side_);
      if (waits) order(side_, stream_);
      start(add_one, config());
      right = right && fetch()[0] == 1;
    }
    return right;
  };
  EXPECT_TRUE(always_right(true));
  EXPECT_FALSE(always_right(false));
}

TEST_F(Emulator, ShowsAReadBeforeTheWaitForEarlierKernels) {
  const auto add = [](Data data) {
    allow_next_kernel();
    const float early = data.values[0];
    wait_for_earlier_kernels();
    data.values[0] = (data.flawed ? early : data.values[0]) + 1;
  };
  const auto sum_of_three = [&](bool flawed) {
    cudaLaunchAttribute early_start{cudaLaunchAttributeProgrammaticStreamSerialization, {1}};
    reset();
    for (int i = 0; i < 3; ++i) start(add, {1, 1, 0, stream_, &early_start, 1}, flawed);
    return fetch()[0];
  };
  EXPECT_EQ(sum_of_three(false), 3);
  EXPECT_EQ(sum_of_three(true), 1);
}

TEST_F(Emulator, ReplaysAGraphWithItsBranches) {
  int calls = 0;
  cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal);
  start(add_one, config());
  order(stream_, side_);
  cudaLaunchHostFunc(side_, [](void* count) { ++*static_cast<int*>(count); }, &calls);
  start([](Data data) { data.values[threadIdx.x] *= 2; }, {1, kValues, 0, side_});
  order(side_, stream_);
  start(add_one, config());
  cudaGraph_t graph = nullptr;
  ASSERT_EQ(cudaStreamEndCapture(stream_, &graph), cudaSuccess);
  cudaGraphExec_t executable = nullptr;
  cudaGraphInstantiate(&executable, graph);
  cudaGraphDestroy(graph);

  EXPECT_EQ(fetch(), counting_);
  emulator::take_activity();
  for (int i = 0; i < 2; ++i) cudaGraphLaunch(executable, stream_);
  cudaGraphExecDestroy(executable);
  EXPECT_EQ(fetch()[1], 13);
  EXPECT_EQ(calls, 2);
  const emulator::Activity activity = emulator::take_activity();
  EXPECT_EQ(activity.kernel_launches, 0);
  EXPECT_EQ(activity.kernels.size(), 6);
}

TEST_F(Emulator, RefusesWhatIsIllegalInACapture) {
  const auto verdict = [&](auto misdeed) -> std::string {
    cudaEventRecord(event_, side_);
    cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal);
    misdeed();
    cudaGraph_t graph = nullptr;
    return cudaGetErrorString(cudaStreamEndCapture(stream_, &graph));
  };
  void* memory = nullptr;
  EXPECT_THAT(verdict([&] { cudaMalloc(&memory, 1); }), HasSubstr("cudaMalloc"));
  EXPECT_THAT(verdict([&] { cudaFree(values_); }), HasSubstr("cudaFree"));
  EXPECT_THAT(verdict([&] { cudaStreamSynchronize(stream_); }), HasSubstr("Synchronize"));
  EXPECT_THAT(verdict([&] { reset(); }), HasSubstr("pageable"));
  EXPECT_THAT(verdict([&] { cudaStreamWaitEvent(stream_, event_); }), HasSubstr("outside"));
  EXPECT_THAT(verdict([&] {
                order(stream_, side_);
                start(add_one, {1, kValues, 0, side_});
              }),
              HasSubstr("not been joined"));
}

}  // namespace
}  // namespace tacit::cuda
