#pragma once

#include <cstddef>

#include "backend/cuda/stream.h"

// Kernels that do nothing but one kind of work, as fast as the card can. `sink` takes one word.
namespace tacit::cuda {

void read_memory(Stream& stream, const std::byte* memory, int64_t bytes, float* sink);

// Each returns how many multiply-adds it enqueued.
double multiply_tiles_only(Stream& stream, float* sink);
double multiply_floats_only(Stream& stream, float* sink);

// What the kernels that the card would run were compiled for, as in sm_90. 0 if it can run none.
int compiled_architecture();
bool is_compiled_with_wgmma();

}  // namespace tacit::cuda
