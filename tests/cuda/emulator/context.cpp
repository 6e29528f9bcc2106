#include "cuda/emulator/context.h"

#include <cstdio>
#include <mutex>
#include <utility>

#include "cuda/emulator/device.h"

namespace tacit::emulator {
namespace {

std::mutex runtime_lock;
thread_local bool in_call = false;
thread_local cudaError_t last_error = cudaSuccess;
thread_local std::string last_cause;

Context& context() {
  static Context instance;
  return instance;
}

}  // namespace

Call::Call(const char* name) : name_(name) {
  if (in_call) fault("a host function called the runtime");
  runtime_lock.lock();
  in_call = true;
}

Call::~Call() {
  in_call = false;
  runtime_lock.unlock();
}

Context* Call::operator->() const {
  return &context();
}

cudaError_t Call::fail(cudaError_t error, const std::string& cause) const {
  last_error = error;
  last_cause = name_ + (": " + cause);
  const std::shared_ptr<Capture>& capture = context().capture;
  if (capture && capture->spoiled_by.empty()) capture->spoiled_by = last_cause;
  return error;
}

cudaError_t Call::fail_in_capture() const {
  return fail(cudaErrorStreamCaptureUnsupported, "not permitted during a capture");
}

void Call::enqueue(cudaStream_t stream, Work work) const {
  if (stream->recording) return stream->recording->pending.push_back(std::move(work));
  submit(stream->queue, std::move(work));
}

Activity& activity() {
  return context().activity;
}

void use_card(const Card& card) {
  const Call call(__func__);
  call->card = card;
  call->raised_shared_bytes.clear();
}

void set_peer_access(PeerAccess access) {
  const Call call(__func__);
  call->peer_access = access;
}

void set_visible_cards(int count) {
  const Call call(__func__);
  call->visible_cards = count;
}

Activity take_activity() {
  const Call call(__func__);
  return std::exchange(call->activity, {});
}

}  // namespace tacit::emulator

using tacit::emulator::Call;

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaSuccess ? "no error" : tacit::emulator::last_cause.c_str();
}

cudaError_t cudaGetLastError() {
  return std::exchange(tacit::emulator::last_error, cudaSuccess);
}

cudaError_t cudaGetDeviceCount(int* count) {
  const Call call(__func__);
  *count = call->visible_cards;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  const Call call(__func__);
  if (device >= 0 && device < call->visible_cards) return cudaSuccess;
  return call.fail(cudaErrorInvalidValue, "there is no such device");
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int device) {
  std::snprintf(text, size, "ffff:%02x:00.0", device);
  return cudaSetDevice(device);
}

// The RTX PRO 6000's, in kHz and bits.
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  *value = attribute == cudaDevAttrMemoryClockRate ? 14'001'000 : 512;
  return cudaSetDevice(device);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (const cudaError_t error = cudaSetDevice(device); error != cudaSuccess) return error;
  const Call call(__func__);
  const tacit::emulator::Card& card = call->card;
  *properties = {.totalGlobalMem = static_cast<size_t>(card.memory_bytes),
                 .sharedMemPerBlockOptin = static_cast<size_t>(card.block_shared_bytes),
                 .sharedMemPerMultiprocessor = static_cast<size_t>(card.block_shared_bytes) + 1024,
                 .major = card.major,
                 .multiProcessorCount = card.multiprocessors,
                 .maxThreadsPerMultiProcessor = card.multiprocessor_threads,
                 .l2CacheSize = 40 << 20};
  std::snprintf(properties->name, sizeof properties->name, "emulated sm_%d0", card.major);
  return cudaSuccess;
}
