#include "models/meeting.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <new>
#include <thread>
#include <utility>
#include <vector>

#include "base/error.h"

namespace tacit::test {

struct Meeting::Room {
  static constexpr int kMostRanks = 8;
  static constexpr size_t kDeskBytes = 256 << 10;

  struct Desk {
    char call;
    size_t bytes;
    alignas(double) std::array<std::byte, kDeskBytes> contents;
  };

  pthread_barrier_t barrier;
  std::array<Desk, kMostRanks> desks;
};

namespace {

using Room = Meeting::Room;

class Member final : public RankGroup {
 public:
  Member(int rank, int size, std::shared_ptr<Room> room)
      : RankGroup(rank, size), room_(std::move(room)) {}

  void all_reduce(std::span<float> values) override { sum('f', values); }
  void all_reduce(std::span<double> values) override { sum('d', values); }

  void all_gather(std::span<std::byte> pieces) override {
    const size_t each = pieces.size() / size();
    show('g', pieces.subspan(rank() * each, each),
         [&](int from, size_t offset, std::span<const std::byte> shown) {
           std::ranges::copy(shown, &pieces[from * each + offset]);
         });
  }

  void broadcast(std::span<std::byte> bytes) override {
    show('b', bytes, [&](int from, size_t offset, std::span<const std::byte> shown) {
      if (from == 0) std::ranges::copy(shown, &bytes[offset]);
    });
  }

 private:
  // Calls take(rank, offset, bytes) for each part of each rank's `own`, in the order of the ranks.
  template <class Take>
  void show(char call, std::span<const std::byte> own, const Take& take) {
    for (size_t offset = 0; offset < own.size(); offset += Room::kDeskBytes) {
      const size_t bytes = std::min(Room::kDeskBytes, own.size() - offset);
      Room::Desk& desk = room_->desks[rank()];
      desk.call = call;
      desk.bytes = own.size();
      std::memcpy(desk.contents.data(), &own[offset], bytes);
      pthread_barrier_wait(&room_->barrier);
      for (int from = 0; from < size(); ++from) {
        const Room::Desk& other = room_->desks[from];
        check(other.call == call && other.bytes == own.size(), "all ranks make the same call");
        take(from, offset, std::span(other.contents).first(bytes));
      }
      pthread_barrier_wait(&room_->barrier);
    }
  }

  template <class T>
  void sum(char call, std::span<T> values) {
    show(call, std::as_bytes(values),
         [&](int from, size_t offset, std::span<const std::byte> shown) {
           const auto* terms = reinterpret_cast<const T*>(shown.data());
           T* sums = &values[offset / sizeof(T)];
           for (size_t i = 0; i < shown.size() / sizeof(T); ++i) {
             sums[i] = from == 0 ? terms[i] : sums[i] + terms[i];
           }
         });
  }

  std::shared_ptr<Room> room_;
};

}  // namespace

Meeting::Meeting(int ranks) : ranks_(ranks) {
  void* memory =
      mmap(nullptr, sizeof(Room), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  check(memory != MAP_FAILED && ranks <= Room::kMostRanks, "there is room for the ranks");
  room_ = {new (memory) Room, [](Room* room) { munmap(room, sizeof(Room)); }};
  pthread_barrierattr_t shared;
  pthread_barrierattr_init(&shared);
  pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&room_->barrier, &shared, ranks);
  pthread_barrierattr_destroy(&shared);
}

std::shared_ptr<RankGroup> Meeting::join(int rank) const {
  return std::make_shared<Member>(rank, ranks_, room_);
}

Parallelism parallelism_of(std::shared_ptr<RankGroup> group, Experts experts) {
  return {.group = std::move(group),
          .expert_parallel = experts != Experts::kSplit,
          .balance = experts == Experts::kBalanced,
          .balance_interval = 2};
}

void on_ranks(int ranks, Experts experts, const std::function<void(const Parallelism&)>& body) {
  const Meeting meeting(ranks);
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] { body(parallelism_of(meeting.join(rank), experts)); });
  }
}

}  // namespace tacit::test
