#include <cstdlib>
#include <type_traits>

#include "backend/cuda/communicator.h"
#include "backend/cuda/memory.h"
#include "backend/cuda/nccl_library.h"
#include "backend/device_lost.h"

namespace tacit::cuda {
namespace {

// The LL protocol has the least latency, but sends a flag with every four bytes of data. So it
// serves up to about ten rows of a large model, and NCCL chooses for anything longer.
constexpr size_t kMostSmallBytes = 256 << 10;
constexpr const char* kProtocolVariable = "NCCL_PROTO";

// The other ranks may be waiting in a collective, so there is no going on after a failure.
void require_success(ncclResult_t result, const char* action) {
  if (result == ncclSuccess) return;
  throw DeviceLost(fmt::format("NCCL failed while {}: {}; NCCL_DEBUG=WARN tells more", action,
                               nccl_library().error_string(result)));
}

// Unlike ncclCommDestroy, this never waits for a rank that has died.
struct Leave {
  void operator()(ncclComm_t comm) const { nccl_library().leave(comm); }
};
using Comm = std::unique_ptr<std::remove_pointer_t<ncclComm_t>, Leave>;

Comm join(RankGroup& group) {
  ncclUniqueId id{};
  if (group.rank() == 0) require_success(nccl_library().unique_id(&id), "starting");
  group.broadcast(std::as_writable_bytes(std::span(&id, 1)));
  ncclComm_t comm = nullptr;
  require_success(nccl_library().join(&comm, group.size(), id, group.rank()), "connecting");
  return Comm(comm);
}

// NCCL takes a protocol only from the environment, which it reads for each new communicator. Null
// if the user has chosen one there.
Comm join_with_low_latency(RankGroup& group) {
  // Its first call copies the user's nccl.conf into the environment.
  ncclUniqueId unused{};
  require_success(nccl_library().unique_id(&unused), "starting");
  const bool chosen_here = std::getenv(kProtocolVariable) != nullptr;
  bool chosen = chosen_here;
  group.broadcast(std::as_writable_bytes(std::span(&chosen, 1)));
  if (chosen != chosen_here) fail("{} must be set on every rank or on none", kProtocolVariable);
  if (chosen) return nullptr;
  setenv(kProtocolVariable, "LL", /*overwrite=*/1);
  Comm comm = join(group);
  unsetenv(kProtocolVariable);
  return comm;
}

class Nccl final : public Communicator {
 public:
  explicit Nccl(RankGroup& group)
      : group_(group), small_(join_with_low_latency(group)), general_(join(group)) {}

  void all_reduce(Stream& stream, std::span<float> values) override {
    sum(stream, values, ncclFloat32);
  }

  void all_reduce(Stream& stream, std::span<double> values) override {
    sum(stream, values, ncclFloat64);
  }

  void all_gather(Stream& stream, std::span<float> pieces) override {
    if (!stream.interrupt()) return;
    const size_t each = pieces.size() / group_.size();
    require_success(
        nccl_library().all_gather(&pieces[group_.rank() * each], pieces.data(), each, ncclFloat32,
                                  comm_for(pieces.size_bytes()), stream.handle()),
        "gathering");
  }

 private:
  ncclComm_t comm_for(size_t bytes) const {
    return small_ && bytes <= kMostSmallBytes ? small_.get() : general_.get();
  }

  template <class T>
  void sum(Stream& stream, std::span<T> values, ncclDataType_t type) {
    if (!stream.interrupt()) return;
    require_success(
        nccl_library().all_reduce(values.data(), values.data(), values.size(), type, ncclSum,
                                  comm_for(values.size_bytes()), stream.handle()),
        "summing");
  }

  RankGroup& group_;
  Comm small_;
  Comm general_;
};

}  // namespace

void require_nccl() {
  nccl_library();
}

// NCCL makes its connections and takes its memory on first use. That should come before the rest of
// the card is given to experts, and outside any capture.
std::unique_ptr<Communicator> connect_cards(RankGroup& group, Stream& stream) {
  auto nccl = std::make_unique<Nccl>(group);
  const size_t ranks = group.size();
  const size_t large = (kMostSmallBytes / sizeof(float) / ranks + 1) * ranks;
  const Memory memory(static_cast<int64_t>(large * sizeof(float)));
  for (const size_t count : {ranks, large}) {
    nccl->all_reduce(stream, std::span(memory.data<float>(), count));
    nccl->all_gather(stream, std::span(memory.data<float>(), count));
  }
  stream.synchronize();
  return nccl;
}

}  // namespace tacit::cuda
