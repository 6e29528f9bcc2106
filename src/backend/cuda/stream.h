#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>

namespace tacit::cuda {

// Throws an Error that names `action` unless the call succeeded.
void require(cudaError_t result, const char* action);

// Lives during a call that cannot return while the card is stuck. Even enqueueing is one, once the
// driver's queue is full.
class BlockingCall {
 public:
  BlockingCall();
  ~BlockingCall();
  BlockingCall(const BlockingCall&) = delete;
  BlockingCall& operator=(const BlockingCall&) = delete;

  // Nothing between such calls, and otherwise a number that changes when one ends.
  static std::optional<uint64_t> pending();
};

// What the kernels' launches are planned from.
struct Card {
  // Which of the visible cards the process uses; at first, card 0.
  static void choose(int device);

  // CUDA keeps that choice for each thread, so any thread must call this before it calls CUDA.
  static void enter();

  static Card current();

  std::string name;
  int architecture = 0;  // as in sm_90
  int compiled_for = 0;  // the same of the kernels that it runs; 0 if the build has none for it
  int multiprocessors = 0;
  int shared_bytes = 0;  // the most for one block, and about that of a multiprocessor
  bool has_wgmma = false;
  int l2_bytes = 0;
  double bytes_a_second = 0;  // of its memory, as rated; 0 if the driver does not say
};

class Event {
 public:
  // A sleeping wait leaves the core to other threads, and takes longer to notice the end.
  enum class Wait { kSpinning, kSleeping };

  explicit Event(Wait wait = Wait::kSpinning);
  ~Event();
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  // Returns at once if the event was never recorded.
  void wait() const;

  cudaEvent_t handle() const { return handle_; }

 private:
  cudaEvent_t handle_ = nullptr;
};

struct Grid {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
};

inline dim3 blocks(int64_t x, int64_t y = 1, int64_t z = 1) {
  return {static_cast<unsigned>(x), static_cast<unsigned>(y), static_cast<unsigned>(z)};
}

// A queue of work for the card.
class Stream {
 public:
  // An urgent stream's thread blocks take the first places that those of others leave.
  enum class Priority { kUsual, kUrgent };

  explicit Stream(Card card, Priority priority = Priority::kUsual);
  ~Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  const Card& card() const { return card_; }
  cudaStream_t handle() const { return handle_; }

  // A dry stream drops all work. Passing a step through it sizes the scratch and prepares kernels.
  void set_dry(bool dry) { dry_ = dry; }
  bool is_dry() const { return dry_; }

  template <class Arguments>
  void launch(void (*kernel)(Arguments), const Grid& grid, const Arguments& arguments) {
    Card::enter();
    if (grid.shared_bytes > kDefaultSharedBytes &&
        raised_.insert(reinterpret_cast<const void*>(kernel)).second) {
      require(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                   card_.shared_bytes),
              "raising a kernel's shared memory");
    }
    if (dry_ || grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0) return;
    const cudaLaunchConfig_t config = configure(grid);
    const BlockingCall blocking;
    require(cudaLaunchKernelEx(&config, kernel, arguments), "launching a kernel");
  }

  // Keeps the next kernel from starting before the earlier ones have finished.
  void fence() { follows_kernel_ = false; }

  // Notes that something other than one of our kernels comes next, and tells whether to enqueue it.
  bool interrupt();

  // Between any two of device, pinned and ordinary memory.
  void copy(void* to, const void* from, int64_t bytes);
  void fill(void* device_memory, std::byte value, int64_t bytes);

  void record(const Event& event);
  void wait_for(const Event& event);
  void call(void (*function)(void*), void* argument);
  void synchronize();

  // Between these, work is recorded instead of run. The caller owns the graph.
  void begin_capture();
  cudaGraph_t end_capture();
  void replay(cudaGraphExec_t graph);

 private:
  static constexpr int kDefaultSharedBytes = 48 << 10;

  cudaLaunchConfig_t configure(const Grid& grid);

  Card card_;
  cudaStream_t handle_ = nullptr;
  cudaLaunchAttribute early_start_{};
  std::set<const void*> raised_;
  bool dry_ = false;
  bool follows_kernel_ = false;
};

}  // namespace tacit::cuda
