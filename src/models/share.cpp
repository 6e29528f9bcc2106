#include "models/share.h"

#include <algorithm>
#include <numeric>

namespace tacit {

Share split_evenly(int64_t count, int64_t unit, int64_t rank, int64_t ranks) {
  const int64_t units = divide_up(count, unit);
  const auto start = [&](int64_t part) {
    return std::min(count, (units / ranks * part + std::min(units % ranks, part)) * unit);
  };
  return {count, {start(rank), start(rank + 1)}};
}

Share split_groups(int64_t count, int64_t group, int64_t unit, int64_t rank, int64_t ranks) {
  const int64_t groups = count / group;
  if (ranks <= groups || group % unit != 0) {
    return split_evenly(count, std::lcm(group, unit), rank, ranks);
  }
  // Each group gets some ranks of its own.
  int64_t index = 0;
  while (rank >= even_part(ranks, index, groups).end) ++index;
  const Range team = even_part(ranks, index, groups);
  const Range own = split_evenly(group, unit, rank - team.begin, team.size()).own;
  return {count, {index * group + own.begin, index * group + own.end}};
}

}  // namespace tacit
