#include "ranks/mpi_group.h"

#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

#include "base/arithmetic.h"
#include "base/error.h"

namespace tacit::ranks {
namespace {

// Up to this many bytes leave a rank, a sum takes one round in which all get all. Beyond, it takes
// two, in which each rank sums a part.
constexpr size_t kOneRoundBytes = 256 << 10;

// A long sum goes in runs that stay in the processor's cache.
constexpr size_t kRunBytes = 2 << 20;

// A transfer shows its progress only as pieces complete, and a Waiter must not sleep during it.
constexpr size_t kPieceBytes = 128 << 10;

void require(int status) {
  if (status == MPI_SUCCESS) return;
  // The likely cause is a lost rank, and the watch can name it.
  std::this_thread::sleep_for(std::chrono::seconds(2));
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail("MPI failed: {}", text.data());
}

class PointToPointGroup final : public MpiGroup {
 public:
  using MpiGroup::MpiGroup;

  void all_reduce(std::span<float> values) override { sum(values); }
  void all_reduce(std::span<double> values) override { sum(values); }

  void all_gather(std::span<std::byte> pieces) override {
    const size_t bytes = pieces.size() / size();
    gather([&](int owner) { return pieces.subspan(owner * bytes, bytes); });
  }

  void reduce_scatter(std::span<float> pieces) override {
    const size_t each = pieces.size() / size();
    const size_t most = kRunBytes / sizeof(float) / size();
    for (size_t first = 0; first < each; first += most) {
      const size_t count = std::min(most, each - first);
      reduce<float>([&](int owner) { return pieces.subspan(owner * each + first, count); });
    }
  }

  void broadcast(std::span<std::byte> bytes) override {
    if (rank() == 0) {
      for_each_other([&](int other) { send(other, bytes); });
    } else {
      receive(0, bytes);
    }
    complete();
  }

  void set_crowding(Crowding crowding) override { crowding_ = crowding; }

  void finalize() override {
    finalized_ = true;
    const std::scoped_lock lock(library_);
    MPI_Finalize();
  }

 private:
  // Each rank starts with another, so that none is everybody's first.
  void for_each_other(auto visit) const {
    for (int hop = 1; hop < size(); ++hop) visit((rank() + hop) % size());
  }

  template <class T>
  void sum(std::span<T> values) {
    if (values.size_bytes() * (size() - 1) <= kOneRoundBytes) {
      reduce<T>([&](int /*owner*/) { return values; });
      return;
    }
    while (!values.empty()) {
      const std::span<T> run = values.first(std::min(values.size(), kRunBytes / sizeof(T)));
      const auto part_of = [&](int owner) {
        const Range range = even_part(std::ssize(run), owner, size());
        return run.subspan(range.begin, range.size());
      };
      reduce<T>(part_of);
      gather([&](int owner) { return std::as_writable_bytes(part_of(owner)); });
      values = values.subspan(run.size());
    }
  }

  // Leaves in part_of(rank()) the sum of what all ranks have there, in the order of the ranks.
  template <class T>
  void reduce(auto part_of) {
    const std::span<T> own = part_of(rank());
    terms_.resize(std::max(terms_.size(), size() * own.size_bytes()));
    const auto term = [&](int source) {
      return std::span(reinterpret_cast<T*>(terms_.data()) + source * own.size(), own.size());
    };
    for_each_other([&](int other) { receive(other, std::as_writable_bytes(term(other))); });
    for_each_other([&](int other) { send(other, std::as_bytes(part_of(other))); });
    // The first two terms commute, so ranks 0 and 1 can add to their own.
    if (rank() > 1) std::ranges::copy(own, term(rank()).begin());
    complete();
    if (rank() > 1) std::ranges::copy(term(0), own.begin());
    for (int source = 1; source < size(); ++source) {
      add(term(rank() == 1 && source == 1 ? 0 : source), own);
    }
  }

  template <class T>
  static void add(std::span<T> term, std::span<T> total) {
#pragma omp simd
    for (size_t i = 0; i < total.size(); ++i) total[i] += term[i];
  }

  // Sends part_of(rank()) to all, and receives the other parts.
  void gather(auto part_of) {
    for_each_other([&](int other) { receive(other, part_of(other)); });
    for_each_other([&](int other) { send(other, part_of(rank())); });
    complete();
  }

  void send(int to, std::span<const std::byte> bytes) { post(MPI_Isend, to, bytes); }
  void receive(int from, std::span<std::byte> bytes) { post(MPI_Irecv, from, bytes); }

  void post(auto start, int other, auto bytes) {
    const std::unique_lock lock = enter_library();
    for (size_t first = 0; first < bytes.size(); first += kPieceBytes) {
      const auto count = static_cast<int>(std::min(kPieceBytes, bytes.size() - first));
      require(start(&bytes[first], count, MPI_BYTE, other, /*tag=*/0, MPI_COMM_WORLD,
                    &requests_.emplace_back()));
    }
  }

  // Waits for all that has been posted.
  void complete() {
    const auto count = static_cast<int>(requests_.size());
    finished_.resize(count);
    Waiter waiter(crowding_);
    for (int left = count; left > 0;) {
      int done = 0;
      {
        const std::unique_lock lock = enter_library();
        require(
            MPI_Testsome(count, requests_.data(), &done, finished_.data(), MPI_STATUSES_IGNORE));
      }
      left -= done;
      if (done > 0) {
        waiter.restart();
      } else {
        waiter.pause();
      }
    }
    requests_.clear();
  }

  std::unique_lock<std::mutex> enter_library() {
    std::unique_lock lock(library_);
    if (!finalized_) return lock;
    lock.unlock();
    wait_for_exit();
  }

  Crowding crowding_ = Crowding::kCrowded;
  std::vector<MPI_Request> requests_;
  std::vector<int> finished_;
  std::vector<std::byte> terms_;  // [rank][value], of one sum

  std::mutex library_;  // held during every call of MPI
  std::atomic<bool> finalized_ = false;
};

}  // namespace

std::shared_ptr<MpiGroup> MpiGroup::join() {
  int provided = 0;
  if (MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided) != MPI_SUCCESS ||
      provided < MPI_THREAD_SERIALIZED) {
    fail("MPI cannot start, or cannot be called from more than one thread");
  }
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  return std::make_shared<PointToPointGroup>(rank, size);
}

}  // namespace tacit::ranks
