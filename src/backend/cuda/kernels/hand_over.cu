#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/hand_over.h"

namespace tacit::cuda {
namespace {

constexpr int kHandOverThreads = 256;

__global__ void __launch_bounds__(kHandOverThreads)
    send_choices(const __grid_constant__ HandOver job) {
  begin_kernel();
  for (int choice = thread_index(); choice < job.choices; choice += kHandOverThreads) {
    const int32_t expert = job.routing.experts[choice];
    const int32_t place = job.place_of != nullptr && expert >= 0 ? job.place_of[expert] : expert;
    if (job.place_of != nullptr) job.places[choice] = place;
    if (job.places_to_host == nullptr) continue;
    job.places_to_host[choice] = place;
    job.to_host.experts[choice] = expert;
    job.to_host.weights[choice] = job.routing.weights[choice];
  }
  if (job.mailbox == nullptr) return;
  __threadfence_system();
  __syncthreads();
  if (thread_index() != 0) return;
  __threadfence_system();
  static_cast<volatile Mailbox*>(job.mailbox)->job = job.job;
}

__global__ void __launch_bounds__(kLanes) await_host(const __grid_constant__ HostWait job) {
  wait_for_earlier_kernels();
  if (thread_index() != 0) return;
  volatile Mailbox& mailbox = *job.mailbox;
  const uint64_t start = read_nanoseconds();
  while (mailbox.job != 0 && mailbox.gave_up == 0) {
    if (read_nanoseconds() - start > job.most_nanoseconds) mailbox.gave_up = 1;
    pause_spinning();
  }
  __threadfence_system();
}

}  // namespace

// The host reads what earlier kernels wrote too, so they must have ended in the ordinary way.
void hand_over_choices(Stream& stream, const HandOver& job) {
  stream.fence();
  stream.launch(send_choices, {blocks(1), kHandOverThreads}, job);
}

void wait_for_host(Stream& stream, const HostWait& job) {
  stream.launch(await_host, {blocks(1), kLanes}, job);
  stream.fence();
}

}  // namespace tacit::cuda
