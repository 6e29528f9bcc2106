#include "cuda/emulated_nccl.h"

#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <set>
#include <utility>

#include "backend/cuda/nccl_library.h"
#include "base/error.h"
#include "cuda/emulator/context.h"
#include "cuda/emulator/memory.h"

// NOLINTNEXTLINE(readability-identifier-naming)
struct ncclComm {
  std::string protocol;
};

namespace tacit::test {
namespace {

using emulator::Place;

std::shared_ptr<RankGroup> cards;  // apart from the hosts' group, as the cards' link is
std::vector<NcclCall> calls;

bool on_card(const void* memory, size_t bytes) {
  return emulator::place_of(memory, bytes) == Place::kDevice;
}

// As in a ring, the rank at which a sum starts depends on the value's place and on their number.
template <class T>
void sum_over_cards(const T* from, T* to, size_t count) {
  const size_t ranks = cards->size();
  std::vector<T> all(ranks * count);
  std::memcpy(&all[cards->rank() * count], from, count * sizeof(T));
  cards->all_gather(std::as_writable_bytes(std::span(all)));
  for (size_t i = 0; i < count; ++i) {
    const size_t first = i * ranks / count;
    to[i] = all[first * count + i];
    for (size_t step = 1; step < ranks; ++step) to[i] += all[(first + step) % ranks * count + i];
  }
}

void enqueue(const emulator::Call& call, cudaStream_t stream, NcclCall record,
             std::function<void()> collective) {
  call.enqueue(stream, {[record = std::move(record), collective = std::move(collective)] {
                 emulator::set_device_memory_open(true);
                 collective();
                 calls.push_back(record);
               }});
}

ncclResult_t unique_id(ncclUniqueId* id) {
  static char made = 0;
  *id = {{++made}};
  return ncclSuccess;
}

ncclResult_t join(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank) {
  ncclUniqueId first = id;
  cards->broadcast(std::as_writable_bytes(std::span(&first, 1)));
  if (ranks != cards->size() || rank != cards->rank() || id.internal[0] == 0 ||
      id.internal[0] != first.internal[0]) {
    return ncclInvalidArgument;
  }
  const char* protocol = std::getenv("NCCL_PROTO");
  *comm = new ncclComm{protocol == nullptr ? "" : protocol};
  return ncclSuccess;
}

ncclResult_t leave(ncclComm_t comm) {
  delete comm;
  return ncclSuccess;
}

ncclResult_t all_reduce(const void* from, void* to, size_t count, ncclDataType_t type,
                        ncclRedOp_t /*op*/, ncclComm_t comm, cudaStream_t stream) {
  const emulator::Call call(__func__);
  const size_t bytes = count * (type == ncclFloat64 ? sizeof(double) : sizeof(float));
  if (!on_card(from, bytes) || !on_card(to, bytes)) return ncclInvalidArgument;
  enqueue(call, stream, {true, bytes, comm->protocol}, [=] {
    if (type == ncclFloat64) {
      sum_over_cards(static_cast<const double*>(from), static_cast<double*>(to), count);
    } else {
      sum_over_cards(static_cast<const float*>(from), static_cast<float*>(to), count);
    }
  });
  return ncclSuccess;
}

ncclResult_t all_gather(const void* from, void* to, size_t count, ncclDataType_t type,
                        ncclComm_t comm, cudaStream_t stream) {
  const emulator::Call call(__func__);
  const size_t each = count * sizeof(float);
  const std::span pieces(static_cast<std::byte*>(to), each * cards->size());
  if (type != ncclFloat32 || !on_card(from, each) || !on_card(to, pieces.size())) {
    return ncclInvalidArgument;
  }
  enqueue(call, stream, {false, pieces.size(), comm->protocol}, [=] {
    std::memmove(&pieces[cards->rank() * each], from, each);
    cards->all_gather(pieces);
  });
  return ncclSuccess;
}

[[noreturn]] void run_rank(const std::function<void()>& body) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  body();
  std::fflush(nullptr);
  _exit(::testing::Test::HasFailure() ? 1 : 0);
}

}  // namespace

void on_emulated_cards(int ranks, Experts experts,
                       const std::function<void(const Parallelism&)>& body) {
  const Meeting hosts(ranks);
  const Meeting links(ranks);
  std::set<pid_t> children;
  std::fflush(nullptr);
  for (int rank = 0; rank < ranks; ++rank) {
    const pid_t child = fork();
    check(child >= 0, "a rank can be started");
    if (child == 0) {
      cards = links.join(rank);
      run_rank([&] { body(parallelism_of(hosts.join(rank), experts)); });
    }
    children.insert(child);
  }
  while (!children.empty()) {
    int status = 0;
    children.erase(wait(&status));
    EXPECT_EQ(status, 0) << "a rank failed";
    if (!WIFSIGNALED(status)) continue;
    for (const pid_t waiting : children) kill(waiting, SIGKILL);
  }
}

std::vector<NcclCall> take_nccl_calls() {
  return std::exchange(calls, {});
}

}  // namespace tacit::test

const tacit::cuda::NcclLibrary& tacit::cuda::nccl_library() {
  static const NcclLibrary kLibrary{[](ncclResult_t /*result*/) { return "invalid argument"; },
                                    test::unique_id,
                                    test::join,
                                    test::leave,
                                    test::all_reduce,
                                    test::all_gather};
  return kLibrary;
}
