#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#include "backend/cuda/communicator.h"
#include "backend/cuda/create.h"
#include "backend/cuda/hang_watch.h"
#include "backend/cuda/nccl_library.h"
#include "backend/device_lost.h"

namespace tacit::cuda {
namespace {

// The LL protocol has the least latency, but sends a flag with every four bytes of data. So it
// serves up to about ten rows of a large model, and NCCL chooses for anything longer.
constexpr size_t kMostSmallBytes = 256 << 10;
constexpr const char* kProtocolVariable = "NCCL_PROTO";

using NcclResult = NcclLibrary::Result;

std::string describe_failure(NcclResult result, const char* action) {
  return fmt::format("NCCL failed while {}: {}; NCCL_DEBUG=WARN tells more", action,
                     nccl_library().error_string(result));
}

// The other ranks may be waiting in a collective, so there is no going on after a failure.
void require_success(NcclResult result, const char* action) {
  if (result != NcclResult::kSuccess) throw DeviceLost(describe_failure(result, action));
}

// Unlike ncclCommDestroy, this never waits for a rank that has died.
struct Leave {
  void operator()(NcclLibrary::Comm* comm) const { nccl_library().leave(comm); }
};
using Comm = std::unique_ptr<NcclLibrary::Comm, Leave>;

Comm join(RankGroup& group) {
  NcclLibrary::Id id{};
  if (group.rank() == 0) require_success(nccl_library().unique_id(&id), "starting");
  group.broadcast(std::as_writable_bytes(std::span(&id, 1)));
  NcclLibrary::Comm* comm = nullptr;
  const BlockingCall blocking;
  require_success(nccl_library().join(&comm, group.size(), id, group.rank()), "connecting");
  return Comm(comm);
}

// Empty if it is not set.
std::string_view setting(const char* variable) {
  const char* text = std::getenv(variable);
  return text != nullptr ? text : "";
}

// A step that is not replayed enqueues its collectives behind a graph that may still be running.
void require_graph_mixing() {
  if (setting("NCCL_GRAPH_MIXING_SUPPORT") != "0") return;
  fail(
      "NCCL_GRAPH_MIXING_SUPPORT=0 is unsafe, as tacit calls NCCL both in and outside CUDA graphs; "
      "unset it");
}

void prepare_environment() {
  // Its first call copies the user's nccl.conf into the environment.
  NcclLibrary::Id unused{};
  require_success(nccl_library().unique_id(&unused), "starting");
  require_graph_mixing();
  setenv("NCCL_MAX_P2P_NCHANNELS", std::to_string(kSendChannels).c_str(), /*overwrite=*/0);
}

// NCCL takes a protocol only from the environment, which it reads for each new communicator. Null
// if the user has chosen one there.
Comm join_with_low_latency(RankGroup& group) {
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
  explicit Nccl(const Parallelism& parallelism) : group_(*parallelism.group) {
    watch_.emplace(parallelism.collective_timeout);
    prepare_environment();
    small_ = join_with_low_latency(group_);
    general_ = join(group_);
    watch_.emplace(parallelism.collective_timeout, [this] { return late_failure(); });
  }

  void all_reduce(Stream& stream, std::span<uint16_t> bf16_values) override {
    sum(stream, bf16_values, Type::kBf16);
  }

  void all_reduce(Stream& stream, std::span<float> values) override {
    sum(stream, values, Type::kFloat32);
  }

  void all_reduce(Stream& stream, std::span<double> values) override {
    sum(stream, values, Type::kFloat64);
  }

  void all_gather(Stream& stream, std::span<float> pieces) override {
    if (!stream.interrupt()) return;
    const size_t each = pieces.size() / group_.size();
    const BlockingCall blocking;
    require_success(
        nccl_library().all_gather(&pieces[group_.rank() * each], pieces.data(), each,
                                  Type::kFloat32, comm_for(pieces.size_bytes()), stream.handle()),
        "gathering");
  }

  // Sends have their own connections and protocol, so one communicator takes them all.
  void all_to_all(Stream& stream, Parcels sent, float* received) override {
    if (!stream.interrupt()) return;
    const NcclLibrary& nccl = nccl_library();
    const size_t own = sent.for_rank(group_.rank()).size();
    const BlockingCall blocking;
    require_success(nccl.begin_group(), "sending");
    for (int peer = 0; peer < group_.size(); ++peer) {
      if (peer == group_.rank()) continue;
      if (const std::span parcel = sent.for_rank(peer); !parcel.empty()) {
        require_success(nccl.send(parcel.data(), parcel.size(), Type::kFloat32, peer,
                                  general_.get(), stream.handle()),
                        "sending");
      }
      if (own == 0) continue;
      require_success(nccl.receive(received + peer * own, own, Type::kFloat32, peer, general_.get(),
                                   stream.handle()),
                      "receiving");
    }
    require_success(nccl.end_group(), "sending");
  }

  void reduce_scatter(Stream& stream, std::span<uint16_t> bf16_pieces) override {
    sum_own_piece(stream, bf16_pieces, Type::kBf16);
  }

  void reduce_scatter(Stream& stream, std::span<float> pieces) override {
    sum_own_piece(stream, pieces, Type::kFloat32);
  }

 private:
  using Type = NcclLibrary::Type;

  NcclLibrary::Comm* comm_for(size_t bytes) const {
    return small_ && bytes <= kMostSmallBytes ? small_.get() : general_.get();
  }

  template <class T>
  void sum(Stream& stream, std::span<T> values, Type type) {
    if (!stream.interrupt()) return;
    const BlockingCall blocking;
    require_success(nccl_library().all_reduce(values.data(), values.data(), values.size(), type,
                                              NcclLibrary::Reduction::kSum,
                                              comm_for(values.size_bytes()), stream.handle()),
                    "summing");
  }

  template <class T>
  void sum_own_piece(Stream& stream, std::span<T> pieces, Type type) {
    if (!stream.interrupt()) return;
    const size_t each = pieces.size() / group_.size();
    const BlockingCall blocking;
    require_success(nccl_library().reduce_scatter(pieces.data(), &pieces[group_.rank() * each],
                                                  each, type, NcclLibrary::Reduction::kSum,
                                                  comm_for(pieces.size_bytes()), stream.handle()),
                    "summing");
  }

  // A collective that fails after it was enqueued never ends, and tells only those who ask.
  std::optional<std::string> late_failure() const {
    for (NcclLibrary::Comm* comm : {small_.get(), general_.get()}) {
      NcclResult error = NcclResult::kSuccess;
      if (comm != nullptr) nccl_library().late_error(comm, &error);
      if (error != NcclResult::kSuccess) return describe_failure(error, "running a collective");
    }
    return std::nullopt;
  }

  RankGroup& group_;
  Comm small_;
  Comm general_;
  std::optional<HangWatch> watch_;
};

// As make_simulated_rank() says.
class NoWire final : public Communicator {
 public:
  explicit NoWire(const RankGroup& group) : group_(group) {}

  void all_reduce(Stream& /*stream*/, std::span<uint16_t> /*bf16_values*/) override {}
  void all_reduce(Stream& /*stream*/, std::span<float> /*values*/) override {}
  void all_reduce(Stream& /*stream*/, std::span<double> /*values*/) override {}
  void reduce_scatter(Stream& /*stream*/, std::span<uint16_t> /*bf16_pieces*/) override {}
  void reduce_scatter(Stream& /*stream*/, std::span<float> /*pieces*/) override {}

  void all_gather(Stream& stream, std::span<float> pieces) override {
    const size_t each = pieces.size() / group_.size();
    for (const std::span<float> others :
         {pieces.first(group_.rank() * each), pieces.subspan((group_.rank() + 1) * each)}) {
      stream.fill(others.data(), kSimulatedByte, static_cast<int64_t>(others.size_bytes()));
    }
  }

  void all_to_all(Stream& stream, Parcels sent, float* received) override {
    all_gather(stream, std::span(received, group_.size() * sent.for_rank(group_.rank()).size()));
  }

 private:
  const RankGroup& group_;
};

}  // namespace

// BF16 sums came with 2.10. Before 2.26, its kernels want more shared memory than sm_120 has.
std::string require_nccl() {
  int code = 0;
  require_success(nccl_library().version(&code), "starting");
  const int minor = code < 10'000 ? code / 100 % 10 : code / 100 % 100;
  const std::string name = fmt::format("NCCL 2.{}.{}", minor, code % 100);
  if (const int least = architecture() >= 120 ? 26 : 10; minor < least) {
    fail("{} is too old for sm_{}: install 2.{} or later", name, architecture(), least);
  }
  require_graph_mixing();
  return name;
}

void let_ranks_share_cards(int rank) {
  setenv("NCCL_HOSTID", fmt::format("tacit-rank-{}", rank).c_str(), /*overwrite=*/1);
}

PeerSetting peer_setting() {
  const std::string_view level = setting("NCCL_P2P_LEVEL");
  const std::string_view disabled = setting("NCCL_P2P_DISABLE");
  if (!disabled.empty() && disabled != "0") return PeerSetting::kLimited;
  if (level.empty()) return PeerSetting::kUnset;
  return level == "SYS" ? PeerSetting::kEverywhere : PeerSetting::kLimited;
}

std::unique_ptr<Communicator> connect_cards(const Parallelism& parallelism) {
  if (parallelism.group->is_simulated()) return std::make_unique<NoWire>(*parallelism.group);
  return std::make_unique<Nccl>(parallelism);
}

}  // namespace tacit::cuda
