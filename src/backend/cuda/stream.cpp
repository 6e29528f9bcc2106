#include "backend/cuda/stream.h"

#include <atomic>
#include <utility>

#include "backend/cuda/kernels/ceilings.h"
#include "backend/device_lost.h"

namespace tacit::cuda {
namespace {

std::atomic<int> chosen_device = 0;
std::atomic<uint64_t> begun_calls = 0;
std::atomic<uint64_t> ended_calls = 0;

// Whatever fails a wait has spoiled the whole CUDA context.
void require_finished(cudaError_t result) {
  if (result == cudaSuccess) return;
  throw DeviceLost(fmt::format("the GPU has failed: {}", cudaGetErrorString(result)));
}

// The memory transfers on both edges of its clock.
double rated_bandwidth() {
  int kilohertz = 0;
  int bits = 0;
  require(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrMemoryClockRate, chosen_device),
          "asking for the GPU's memory clock");
  require(cudaDeviceGetAttribute(&bits, cudaDevAttrGlobalMemoryBusWidth, chosen_device),
          "asking for the width of the GPU's memory");
  return 2e3 * kilohertz * bits / 8;
}

}  // namespace

void require(cudaError_t result, const char* action) {
  if (result != cudaSuccess) fail("CUDA failed while {}: {}", action, cudaGetErrorString(result));
}

BlockingCall::BlockingCall() {
  ++begun_calls;
}

BlockingCall::~BlockingCall() {
  ++ended_calls;
}

std::optional<uint64_t> BlockingCall::pending() {
  const uint64_t ended = ended_calls;
  return begun_calls > ended ? std::optional(ended) : std::nullopt;
}

void Card::choose(int device) {
  require(cudaSetDevice(device), "choosing a GPU");
  chosen_device = device;
}

void Card::enter() {
  thread_local int entered = 0;
  const int device = chosen_device;
  if (entered != device && cudaSetDevice(device) == cudaSuccess) entered = device;
}

Card Card::current() {
  enter();
  cudaDeviceProp properties{};
  require(cudaGetDeviceProperties(&properties, chosen_device), "asking what the GPU is");
  return {.name = properties.name,
          .architecture = 10 * properties.major + properties.minor,
          .compiled_for = compiled_architecture(),
          .multiprocessors = properties.multiProcessorCount,
          .shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin),
          .has_wgmma = properties.major == 9 && is_compiled_with_wgmma(),
          .l2_bytes = properties.l2CacheSize,
          .bytes_a_second = rated_bandwidth()};
}

Event::Event(Wait wait) {
  Card::enter();
  const unsigned sleeping = wait == Wait::kSleeping ? cudaEventBlockingSync : 0;
  require(cudaEventCreateWithFlags(&handle_, cudaEventDisableTiming | sleeping),
          "creating an event");
}

Event::~Event() {
  cudaEventDestroy(handle_);
}

void Event::wait() const {
  Card::enter();
  const BlockingCall blocking;
  require_finished(cudaEventSynchronize(handle_));
}

Stream::Stream(Card card, Priority priority) : card_(std::move(card)) {
  Card::enter();
  const int number = priority == Priority::kUrgent ? -1 : 0;  // lower ones come first
  require(cudaStreamCreateWithPriority(&handle_, cudaStreamNonBlocking, number),
          "creating a stream");
  early_start_.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early_start_.val.programmaticStreamSerializationAllowed = 1;
}

Stream::~Stream() {
  cudaStreamSynchronize(handle_);
  cudaStreamDestroy(handle_);
}

cudaLaunchConfig_t Stream::configure(const Grid& grid) {
  cudaLaunchConfig_t config{};
  config.gridDim = grid.blocks;
  config.blockDim = blocks(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = handle_;
  if (std::exchange(follows_kernel_, true) && card_.compiled_for >= 90) {
    config.attrs = &early_start_;
    config.numAttrs = 1;
  }
  return config;
}

bool Stream::interrupt() {
  Card::enter();
  follows_kernel_ = false;
  return !dry_;
}

void Stream::copy(void* to, const void* from, int64_t bytes) {
  if (bytes == 0 || !interrupt()) return;
  const BlockingCall blocking;
  require(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, handle_), "copying memory");
}

void Stream::fill(void* device_memory, std::byte value, int64_t bytes) {
  if (bytes == 0 || !interrupt()) return;
  const BlockingCall blocking;
  require(cudaMemsetAsync(device_memory, static_cast<int>(value), bytes, handle_),
          "filling memory");
}

void Stream::record(const Event& event) {
  const BlockingCall blocking;
  if (interrupt()) require(cudaEventRecord(event.handle(), handle_), "recording an event");
}

void Stream::wait_for(const Event& event) {
  const BlockingCall blocking;
  if (interrupt()) require(cudaStreamWaitEvent(handle_, event.handle(), 0), "joining streams");
}

void Stream::call(void (*function)(void*), void* argument) {
  const BlockingCall blocking;
  if (interrupt()) require(cudaLaunchHostFunc(handle_, function, argument), "calling the host");
}

void Stream::synchronize() {
  const BlockingCall blocking;
  if (interrupt()) require_finished(cudaStreamSynchronize(handle_));
}

void Stream::begin_capture() {
  interrupt();
  require(cudaStreamBeginCapture(handle_, cudaStreamCaptureModeThreadLocal), "capturing a step");
}

cudaGraph_t Stream::end_capture() {
  interrupt();
  cudaGraph_t graph = nullptr;
  require(cudaStreamEndCapture(handle_, &graph), "capturing a step");
  return graph;
}

void Stream::replay(cudaGraphExec_t graph) {
  const BlockingCall blocking;
  if (interrupt()) require(cudaGraphLaunch(graph, handle_), "replaying a step");
}

}  // namespace tacit::cuda
