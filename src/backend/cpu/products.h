#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "backend/cpu/inputs.h"
#include "backend/cpu/packed_matrix.h"

namespace tacit::cpu {

// A strip meets at most this many inputs at a time.
inline constexpr int64_t kBlockInputs = 132;

// Calls body(range) for nearly equal blocks that cover `count` inputs.
template <class Body>
void for_each_input_block(int64_t count, const Body& body) {
  const int64_t blocks = divide_up(count, kBlockInputs);
  for (int64_t block = 0; block < blocks; ++block) body(even_part(count, block, blocks));
}

// One strip of one matrix of a stack, and the NUMA node whose share it is.
struct StripPlace {
  int64_t index = 0;
  int node = 0;
  int64_t number = 0;
};

// One thread's means of multiplying a strip by a block of inputs.
class StripMultiplier {
 public:
  // The sums stay valid until the next call. `next` is as in StripProduct.
  const StripSums* multiply(const Kernels& kernels, const PackedMatrix& matrix, StripPlace place,
                            Inputs inputs, const std::byte* next = nullptr);

 private:
  std::array<StripSums, kBlockInputs> sums_;
  Buffer packed_strip_;
};

// The strips of a list of jobs, as the units of one loop of a team. A Job has a `matrix`.
template <class Job>
class StripJobs {
 public:
  explicit StripJobs(int nodes) : starts_(nodes, {0}) {}

  void clear() {
    jobs_.clear();
    for (std::vector<int64_t>& starts : starts_) starts.resize(1);
  }

  void add(const Job& job) {
    jobs_.push_back(job);
    for (int node = 0; node < std::ssize(starts_); ++node) {
      starts_[node].push_back(units(node) + job.matrix->strips_on(node).size());
    }
  }

  const std::vector<Job>& jobs() const { return jobs_; }
  int64_t units(int node) const { return starts_[node].back(); }

  // Calls body(job, strip number) for some of a node's units.
  template <class Body>
  void for_each(int node, Range units, const Body& body) const {
    const std::vector<int64_t>& starts = starts_[node];
    int64_t job = std::ranges::upper_bound(starts, units.begin) - starts.begin() - 1;
    for (int64_t unit = units.begin; unit < units.end; ++unit) {
      while (unit >= starts[job + 1]) ++job;
      body(jobs_[job], jobs_[job].matrix->strips_on(node).begin + unit - starts[job]);
    }
  }

 private:
  std::vector<Job> jobs_;
  std::vector<std::vector<int64_t>> starts_;  // [nodes][jobs + 1]: the first unit of each job
};

// Runs independent pieces of work in one loop of the team. Each has units(node), and
// run_units(node, range, thread).
template <class... Work>
void run_in_one_loop(ThreadTeam& team, Work&... work) {
  team.for_node_ranges([&](int node) { return (work.units(node) + ...); },
                       [&](int node, Range units, int thread) {
                         const auto run_part = [&](auto& one) {
                           const int64_t count = one.units(node);
                           const Range own{std::max<int64_t>(units.begin, 0),
                                           std::min(units.end, count)};
                           if (own.size() > 0) one.run_units(node, own, thread);
                           units = {units.begin - count, units.end - count};
                         };
                         (run_part(work), ...);
                       });
}

// Linear projections, each call in one loop of the team.
class Products {
 public:
  explicit Products(const Context& context) : context_(context), scratch_(context.team) {}

  // Makes this the work of run_in_one_loop().
  void prepare(Rows in, std::span<const Projection> projections);
  int64_t units(int node) const { return jobs_.units(node); }
  void run_units(int node, Range units, int thread);

  void linear(Rows in, std::span<const Projection> projections) {
    prepare(in, projections);
    run_in_one_loop(context_.team, *this);
  }

  // Multiplies each head by its own matrix of the stack. There are at most kBlockInputs rows.
  void per_head(HeadRows in, const Matrix& stack, HeadRows out);

 private:
  struct Job {
    const PackedMatrix* matrix;
    Inputs inputs;
    Projection projection;
  };

  struct Scratch {
    StripMultiplier multiplier;
    InputBuffer head_inputs;
  };

  void multiply(const Job& job, StripPlace place, int thread);

  Context context_;
  std::array<InputBuffer, kInputForms> input_buffers_;
  StripJobs<Job> jobs_{context_.team.nodes()};
  PerThread<Scratch> scratch_;
};

}  // namespace tacit::cpu
