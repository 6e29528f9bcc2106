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
  // The sums stay valid until the next call.
  const StripSums* multiply(const Kernels& kernels, const PackedMatrix& matrix, StripPlace place,
                            Inputs inputs);

 private:
  std::array<StripSums, kBlockInputs> sums_;
  Buffer packed_strip_;
};

// The strips of a list of jobs, shared out among a team in one loop. A Job has a `matrix`.
template <class Job>
class StripJobs {
 public:
  void clear() { jobs_.clear(); }
  void add(const Job& job) { jobs_.push_back(job); }
  const std::vector<Job>& jobs() const { return jobs_; }

  // Calls body(job, node, strip number, thread) for every strip of every job.
  template <class Body>
  void run(ThreadTeam& team, const Body& body) {
    const int64_t jobs = std::ssize(jobs_);
    starts_.resize(team.nodes() * (jobs + 1));
    const auto count_units = [&](int node) {
      int64_t* starts = &starts_[node * (jobs + 1)];
      starts[0] = 0;
      for (int64_t job = 0; job < jobs; ++job) {
        starts[job + 1] = starts[job] + jobs_[job].matrix->strips_on(node).size();
      }
      return starts[jobs];
    };
    team.for_node_ranges(count_units, [&](int node, Range units, int thread) {
      const int64_t* starts = &starts_[node * (jobs + 1)];
      int64_t job = std::upper_bound(starts, starts + jobs, units.begin) - starts - 1;
      for (int64_t unit = units.begin; unit < units.end; ++unit) {
        while (unit >= starts[job + 1]) ++job;
        const int64_t number = jobs_[job].matrix->strips_on(node).begin + unit - starts[job];
        body(jobs_[job], node, number, thread);
      }
    });
  }

 private:
  std::vector<Job> jobs_;
  std::vector<int64_t> starts_;  // [nodes][jobs + 1]: the first unit of each job
};

// Linear projections, each call in one loop of the team.
class Products {
 public:
  explicit Products(const Context& context) : context_(context), multipliers_(context.team) {}

  void linear(Rows in, std::span<const Projection> projections);

  // Multiplies each head by its own matrix of the stack.
  void per_head(HeadRows in, const Matrix& stack, HeadRows out);

 private:
  struct Job {
    const PackedMatrix* matrix;
    int64_t index;
    Inputs inputs;
    Projection projection;
  };

  void add(int64_t index, Inputs inputs, Projection projection);
  void run();

  Context context_;
  std::array<InputBuffer, kInputForms> input_buffers_;
  StripJobs<Job> jobs_;
  PerThread<StripMultiplier> multipliers_;
};

}  // namespace tacit::cpu
