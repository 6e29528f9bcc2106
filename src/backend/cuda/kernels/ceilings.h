#pragma once

#include <cstddef>

#include "backend/cuda/stream.h"

// Kernels that do nothing but one kind of work, as fast as the card can. `sink` takes one word.
namespace tacit::cuda {

void read_memory(Stream& stream, const std::byte* memory, int64_t bytes, float* sink);

// Each returns how many multiply-adds it enqueued.
double multiply_tiles_only(Stream& stream, float* sink);
double multiply_floats_only(Stream& stream, float* sink);

// Whether the build has code that the card can run.
bool has_kernels_for_card();

}  // namespace tacit::cuda
