#pragma once

#include <cstdint>

// Arithmetic on two BF16 values in 32 bits. It is out of line because unrolled kernels hold
// thousands of these calls, and would take minutes to compile.
namespace tacit::emulator {

uint32_t make_pair(float first, float second);
uint32_t fma_pairs(uint32_t a, uint32_t b, uint32_t c);

}  // namespace tacit::emulator
