#pragma once

#include <cstddef>
#include <functional>
#include <random>
#include <string>

#include "cuda/emulator/emulator.h"
#include "cuda/emulator/types.h"

namespace tacit::emulator {

inline constexpr unsigned kMostBlockThreads = 1024;

struct Kernel {
  std::string name;
  std::function<void()> thread;  // holds the parameter
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
  bool starts_early = false;  // before the kernel ahead of it has finished
};

// The source of every choice of order. TACIT_EMULATOR_SEED seeds it.
std::minstd_rand& random_order();

// Runs the blocks one at a time, in a random order. Between barriers, so do a block's warps, and
// between collectives a warp's lanes.
KernelRun run_grid(const Kernel& kernel);

// Which kernel, block and thread are running, or "host code".
std::string whereabouts();

}  // namespace tacit::emulator
