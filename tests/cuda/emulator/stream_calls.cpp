// The runtime's calls on streams, events and graphs. There is no default stream.

#include <algorithm>
#include <utility>

#include "cuda/emulator/context.h"
#include "cuda/emulator/memory.h"

using namespace tacit::emulator;

namespace {

void start_recording(Capture& capture, cudaStream_t stream) {
  stream->recording = capture.queues.emplace_back(std::make_shared<Queue>());
  capture.streams.push_back(stream);
}

// Raises `awaited` to the number of each queue's items that come before `mark`.
void trace(const Mark& mark, std::map<const Queue*, int64_t>& awaited) {
  if (!mark.queue) return;
  int64_t& known = awaited[mark.queue.get()];
  for (int64_t item = std::exchange(known, std::max(known, mark.count)); item < mark.count;
       ++item) {
    trace(mark.queue->pending[item].after, awaited);
  }
}

bool all_are_joined(const Capture& capture) {
  std::map<const Queue*, int64_t> awaited;
  trace(end_of(capture.queues.front()), awaited);
  return std::ranges::all_of(capture.queues, [&](const std::shared_ptr<Queue>& queue) {
    return std::none_of(queue->pending.begin() + awaited[queue.get()], queue->pending.end(),
                        [](const Work& work) { return work.run || work.kernel; });
  });
}

cudaError_t wait_for(const Call& call, const Mark& mark) {
  if (call->capture) return call.fail_in_capture();
  if (!is_reached(mark)) ++call->activity.synchronisations;
  run_until(mark);
  return cudaSuccess;
}

}  // namespace

cudaError_t cudaDeviceSynchronize() {
  const Call call(__func__);
  if (call->capture) return call.fail_in_capture();
  ++call->activity.synchronisations;
  run_everything();
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new CUstream_st;
  return cudaSuccess;
}

// A priority promises no order.
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Call call(__func__);
  if (stream->recording) return call.fail_in_capture();
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const Call call(__func__);
  return wait_for(call, end_of(stream->queue));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const Call call(__func__);
  if (event->capture && event->capture != call->capture) {
    return call.fail(cudaErrorInvalidValue, "the event was last recorded in a finished capture");
  }
  if (stream->recording && !event->capture && event->mark.queue) {
    return call.fail(cudaErrorStreamCaptureIsolation, "the event was recorded outside the capture");
  }
  if (event->capture && !stream->recording) start_recording(*event->capture, stream);
  call.enqueue(stream, {.after = event->mark});
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  const Call call(__func__);
  call.enqueue(stream, {[=, recorded = stream->recording != nullptr] {
                 if (recorded) ++activity().replayed_host_functions;
                 set_device_memory_open(false);
                 function(argument);
               }});
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new CUevent_st;
  if ((flags & cudaEventDisableTiming) == 0) {
    (*event)->time = std::make_shared<std::chrono::steady_clock::time_point>();
  }
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const Call call(__func__);
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const Call call(__func__);
  if (event->time && !stream->recording) {
    call.enqueue(stream, {[time = event->time] { *time = std::chrono::steady_clock::now(); }});
  }
  event->capture = stream->recording ? call->capture : nullptr;
  event->mark = end_of(stream->recording ? stream->recording : stream->queue);
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const Call call(__func__);
  if (event->capture) return call.fail(cudaErrorCapturedEvent, "last recorded in a capture");
  return wait_for(call, event->mark);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const Call call(__func__);
  for (const CUevent_st* event : {start, end}) {
    if (!event->time || !event->mark.queue || !is_reached(event->mark)) {
      return call.fail(cudaErrorInvalidValue, "an event has no time yet");
    }
  }
  *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const Call call(__func__);
  if (call->capture) return call.fail(cudaErrorIllegalState, "a capture is under way");
  ++call->activity.captures;
  call->capture = std::make_shared<Capture>();
  start_recording(*call->capture, stream);
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const Call call(__func__);
  *graph = nullptr;
  if (!call->capture || call->capture->streams.front() != stream) {
    return call.fail(cudaErrorIllegalState, "this stream began no capture");
  }
  const std::shared_ptr<Capture> capture = std::exchange(call->capture, nullptr);
  for (cudaStream_t member : capture->streams) member->recording = nullptr;
  const auto recording = std::make_shared<Recording>(capture->queues);
  if (!capture->spoiled_by.empty()) {
    return call.fail(cudaErrorStreamCaptureInvalidated, capture->spoiled_by);
  }
  if (!all_are_joined(*capture)) {
    return call.fail(cudaErrorStreamCaptureUnjoined, "a forked stream has not been joined");
  }
  *graph = new CUgraph_st{recording};
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  const Call call(__func__);
  if (call->capture) return call.fail_in_capture();
  *executable = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphUpload(cudaGraphExec_t /*executable*/, cudaStream_t stream) {
  const Call call(__func__);
  return stream->recording ? call.fail_in_capture() : cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  const Call call(__func__);
  if (stream->recording) return call.fail_in_capture();
  ++call->activity.graph_launches;
  executable->recording->submit_to(stream->queue);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}
