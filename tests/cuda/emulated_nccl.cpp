#include "cuda/emulated_nccl.h"

#include <gmock/gmock.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <map>
#include <optional>
#include <utility>

#include "backend/cuda/nccl_library.h"
#include "base/error.h"
#include "base/float16.h"
#include "cuda/emulator/context.h"
#include "cuda/emulator/grid.h"
#include "cuda/emulator/memory.h"
#include "cuda/rank_processes.h"

struct tacit::cuda::NcclLibrary::Comm {
  std::shared_ptr<RankGroup> cards;  // apart from the hosts' group, as the cards' link is
  std::string protocol;
  std::atomic<Result> late_error = Result::kSuccess;
};

namespace tacit::test {
namespace {

using Library = cuda::NcclLibrary;
using emulator::Place;

// An id names one of these. A link that has hung is never used again.
struct Wiring {
  static constexpr int kLinks = 64;

  std::map<int, std::vector<Meeting>> links;  // by their number of ranks
  std::atomic<int>* ids_given = nullptr;      // in all processes
} wiring;

std::vector<NcclCall> calls;

bool on_card(const void* memory, size_t bytes) {
  return emulator::place_of(memory, bytes) == Place::kDevice;
}

template <class T>
T add_terms(T a, T b) {
  if constexpr (std::is_same_v<T, uint16_t>) {
    return float_to_bf16(bf16_to_float(a) + bf16_to_float(b));
  } else {
    return a + b;
  }
}

// As in a ring, the rank at which a sum starts depends on the value's place and on their number.
template <class T>
void sum_over_cards(RankGroup& cards, const void* from, void* to, size_t count) {
  const size_t ranks = cards.size();
  std::vector<T> all(ranks * count);
  std::memcpy(&all[cards.rank() * count], from, count * sizeof(T));
  cards.all_gather(std::as_writable_bytes(std::span(all)));
  auto* sums = static_cast<T*>(to);
  for (size_t first = 0; first < ranks; ++first) {
    const size_t begin = first * count / ranks;
    const size_t end = (first + 1) * count / ranks;
    std::copy_n(all.data() + first * count + begin, end - begin, sums + begin);
    for (size_t step = 1; step < ranks; ++step) {
      const T* terms = all.data() + (first + step) % ranks * count;
      for (size_t i = begin; i < end; ++i) sums[i] = add_terms(sums[i], terms[i]);
    }
  }
}

// A fault spoils the end of `results`. They are what is recorded, unless `bytes` says otherwise.
Library::Result enqueue(Library::Comm* comm, cudaStream_t stream, bool reduces,
                        std::span<std::byte> results, std::function<void()> collective,
                        std::optional<size_t> bytes = {}) {
  const emulator::Call call("an NCCL collective");
  if (!results.empty() && !on_card(results.data(), results.size())) {
    return Library::Result::kInvalidArgument;
  }
  const NcclCall record{reduces, bytes.value_or(results.size()), comm->protocol,
                        stream->recording != nullptr};
  call.enqueue(stream, {[=, collective = std::move(collective)] {
                 const auto& choose = emulated_nccl().fault;
                 const NcclFault fault = choose ? choose(record) : NcclFault::kNone;
                 if (fault == NcclFault::kFailsLate)
                   comm->late_error = Library::Result::kRemoteError;
                 while (fault == NcclFault::kHangs || fault == NcclFault::kFailsLate) pause();
                 emulator::set_device_memory_open(true);
                 collective();
                 if (fault == NcclFault::kWrong && !results.empty()) results.back() ^= std::byte{1};
                 calls.push_back(record);
               }});
  return Library::Result::kSuccess;
}

Library::Result version(int* code) {
  *code = emulated_nccl().version;
  return Library::Result::kSuccess;
}

const char* error_string(Library::Result result) {
  return result == Library::Result::kRemoteError ? "remote process exited" : "invalid argument";
}

// Rank 0 takes a link when it joins, so ids that are never used cost none.
Library::Result unique_id(Library::Id* id) {
  *id = {{static_cast<char>(wiring.ids_given->load() + 1)}};
  return Library::Result::kSuccess;
}

Library::Result join(Library::Comm** comm, int ranks, Library::Id id, int rank) {
  if (id.bytes[0] == 0) return Library::Result::kInvalidArgument;
  if (rank == 0) ++*wiring.ids_given;
  const char* protocol = std::getenv("NCCL_PROTO");
  *comm = new Library::Comm{wiring.links.at(ranks).at(id.bytes[0] - 1).join(rank),
                            protocol == nullptr ? "" : protocol};
  return Library::Result::kSuccess;
}

Library::Result leave(Library::Comm* comm) {
  delete comm;
  return Library::Result::kSuccess;
}

Library::Result late_error(Library::Comm* comm, Library::Result* error) {
  *error = comm->late_error;
  return Library::Result::kSuccess;
}

Library::Result all_reduce(const void* from, void* to, size_t count, Library::Type type,
                           Library::Reduction /*reduction*/, Library::Comm* comm,
                           cudaStream_t stream) {
  const auto of = [&]<class T>(T /*zero*/) {
    return enqueue(comm, stream, true, {static_cast<std::byte*>(to), count * sizeof(T)},
                   [=] { sum_over_cards<T>(*comm->cards, from, to, count); });
  };
  if (type == Library::Type::kBf16) return of(uint16_t{});
  return type == Library::Type::kFloat64 ? of(0.0) : of(0.0F);
}

// What is left in the other ranks' pieces must not be used.
Library::Result reduce_scatter(const void* from, void* to, size_t each, Library::Type type,
                               Library::Reduction /*reduction*/, Library::Comm* comm,
                               cudaStream_t stream) {
  const size_t count = each * comm->cards->size();
  const auto of = [&]<class T>(T /*zero*/) {
    T* pieces = static_cast<T*>(to) - comm->cards->rank() * each;
    if (pieces != from) return Library::Result::kInvalidArgument;
    return enqueue(comm, stream, true, std::as_writable_bytes(std::span(pieces, count)), [=] {
      std::vector<T> sums(count);
      sum_over_cards<T>(*comm->cards, from, sums.data(), count);
      std::memset(pieces, 0xff, count * sizeof(T));
      std::copy_n(&sums[comm->cards->rank() * each], each, static_cast<T*>(to));
    });
  };
  return type == Library::Type::kBf16 ? of(uint16_t{}) : of(0.0F);
}

Library::Result all_gather(const void* from, void* to, size_t count, Library::Type type,
                           Library::Comm* comm, cudaStream_t stream) {
  if (type != Library::Type::kFloat32) return Library::Result::kInvalidArgument;
  const size_t each = count * sizeof(float);
  const std::span pieces(static_cast<std::byte*>(to), each * comm->cards->size());
  return enqueue(comm, stream, false, pieces, [=] {
    std::memmove(&pieces[comm->cards->rank() * each], from, each);
    comm->cards->all_gather(pieces);
  });
}

// The sends and receives of a group, by peer. Every rank must have a group at the same time.
struct Transfers {
  Library::Comm* comm = nullptr;
  cudaStream_t stream = nullptr;
  std::map<int, std::span<std::byte>> sent;
  std::map<int, std::span<std::byte>> received;
};
std::optional<Transfers> open_group;

Library::Result begin_group() {
  open_group.emplace();
  return Library::Result::kSuccess;
}

Library::Result add_transfer(bool sends, void* memory, size_t count, Library::Type type, int peer,
                             Library::Comm* comm, cudaStream_t stream) {
  const std::span bytes(static_cast<std::byte*>(memory), count * sizeof(float));
  if (!open_group || type != Library::Type::kFloat32 || !on_card(memory, bytes.size()) ||
      !(sends ? open_group->sent : open_group->received).emplace(peer, bytes).second) {
    return Library::Result::kInvalidArgument;
  }
  open_group->comm = comm;
  open_group->stream = stream;
  return Library::Result::kSuccess;
}

Library::Result send(const void* from, size_t count, Library::Type type, int peer,
                     Library::Comm* comm, cudaStream_t stream) {
  return add_transfer(true, const_cast<void*>(from), count, type, peer, comm, stream);
}

Library::Result receive(void* to, size_t count, Library::Type type, int peer, Library::Comm* comm,
                        cudaStream_t stream) {
  return add_transfer(false, to, count, type, peer, comm, stream);
}

// One destination at a time, which says how much it expects from each rank.
void transfer(Transfers group) {
  RankGroup& cards = *group.comm->cards;
  const int ranks = cards.size();
  std::vector<size_t> expected(static_cast<size_t>(ranks) * ranks);
  for (const auto& [peer, bytes] : group.received) {
    expected[cards.rank() * ranks + peer] = bytes.size();
  }
  cards.all_gather(std::as_writable_bytes(std::span(expected)));
  const size_t most = std::ranges::max(expected);
  std::vector<std::byte> all(ranks * most);
  for (int to = 0; to < ranks; ++to) {
    check(group.sent[to].size() == expected[to * ranks + cards.rank()],
          "each send has a receive of its size");
    std::ranges::copy(group.sent[to], &all[cards.rank() * most]);
    cards.all_gather(all);
    if (to != cards.rank()) continue;
    for (const auto& [peer, bytes] : group.received) {
      std::copy_n(&all[peer * most], bytes.size(), bytes.begin());
    }
  }
}

Library::Result end_group() {
  const Transfers group = std::exchange(open_group, std::nullopt).value();
  size_t received = 0;
  std::span<std::byte> last;
  for (const auto& [peer, bytes] : group.received) received += (last = bytes).size();
  return enqueue(group.comm, group.stream, false, last, [=] { transfer(group); }, received);
}

}  // namespace

void wire_emulated_cards() {
  static void* const kCounter =
      mmap(nullptr, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  wiring = {.ids_given = new (kCounter) std::atomic<int>(0)};
  for (const int ranks : {2, 3, 4, 8}) {
    for (int link = 0; link < Wiring::kLinks; ++link) wiring.links[ranks].emplace_back(ranks);
  }
}

std::vector<int> statuses_on_emulated_cards(int ranks, Experts experts,
                                            const std::function<void(const Parallelism&)>& body) {
  wire_emulated_cards();
  return run_rank_processes(ranks, experts, [&](const Parallelism& parallelism) {
    // Each card has its own orders of blocks, warps and lanes.
    emulator::random_order().discard(parallelism.rank());
    body(parallelism);
  });
}

void on_emulated_cards(int ranks, Experts experts,
                       const std::function<void(const Parallelism&)>& body) {
  EXPECT_THAT(statuses_on_emulated_cards(ranks, experts, body), ::testing::Each(0));
}

std::vector<NcclCall> take_nccl_calls() {
  return std::exchange(calls, {});
}

EmulatedNccl& emulated_nccl() {
  static EmulatedNccl settings;
  return settings;
}

}  // namespace tacit::test

const tacit::cuda::NcclLibrary& tacit::cuda::nccl_library() {
  static const NcclLibrary kLibrary{test::version,     test::error_string, test::unique_id,
                                    test::join,        test::leave,        test::late_error,
                                    test::all_reduce,  test::all_gather,   test::reduce_scatter,
                                    test::begin_group, test::end_group,    test::send,
                                    test::receive};
  if (!test::emulated_nccl().installed) fail("several GPUs need NCCL");
  return kLibrary;
}
