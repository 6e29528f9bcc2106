#include "backend/rank_group.h"

#include "base/error.h"

namespace tacit {
namespace {

class DetachedRank final : public RankGroup {
 public:
  using RankGroup::RankGroup;

  void all_reduce(std::span<float> /*values*/) override { check_alone(); }
  void all_reduce(std::span<double> /*values*/) override { check_alone(); }
  void all_gather(std::span<std::byte> /*pieces*/) override { check_alone(); }
  void broadcast(std::span<std::byte> /*bytes*/) override { check_alone(); }

 private:
  void check_alone() const { check(size() == 1, "a detached rank needs no other"); }
};

}  // namespace

std::shared_ptr<RankGroup> make_detached_rank(int rank, int size) {
  check(rank >= 0 && rank < size, "a rank is one of its group");
  return std::make_shared<DetachedRank>(rank, size);
}

}  // namespace tacit
