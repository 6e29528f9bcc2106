#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

// Vectors of the widest registers that this compilation may use. The operators are the compiler's
// own, lane by lane; a cast between vector types keeps the bits.
//
// Everything in this folder lives in the namespace that TACIT_ISA names, and calls no inline
// function from outside it. The linker keeps one copy of such a function, and if that were the
// AVX-512 copy, other processors would crash in it.

#define TACIT_INLINE [[gnu::always_inline]] inline
#define TACIT_INLINE_LAMBDA __attribute__((always_inline))

// With a sanitizer's checks in them, unrolled tiles take minutes to compile.
#if defined(TACIT_CHECKED_LOADS)
#define TACIT_UNROLL _Pragma("GCC unroll 1")
#else
#define TACIT_UNROLL _Pragma("GCC unroll 16")
#endif

namespace tacit::cpu::TACIT_ISA {

#if defined(TACIT_AVX512)
inline constexpr int64_t kLanes = 16;
#elif defined(TACIT_AVX2)
inline constexpr int64_t kLanes = 8;
#else
inline constexpr int64_t kLanes = 4;
#endif

inline constexpr int64_t kVectorBytes = 4 * kLanes;

using F32 = float __attribute__((vector_size(kVectorBytes)));
using I32 = int32_t __attribute__((vector_size(kVectorBytes)));
using U32 = uint32_t __attribute__((vector_size(kVectorBytes)));
using U16 = uint16_t __attribute__((vector_size(kVectorBytes)));
using U8 = uint8_t __attribute__((vector_size(kVectorBytes)));
using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));

template <class T>
TACIT_INLINE T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
TACIT_INLINE void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

// Makes the optimiser forget where a value came from. It then cannot reorder a chain of sums, or
// keep an earlier load alive, either of which costs more registers than there are.
template <class T>
TACIT_INLINE void pin(T& value) {
  if constexpr (sizeof(T) <= sizeof(void*)) {  // NOLINT(bugprone-branch-clone): registers differ
    asm("" : "+r"(value));
  } else {
#if defined(__x86_64__)
    asm("" : "+v"(value));
#elif defined(__aarch64__)
    asm("" : "+w"(value));
#endif
  }
}

// Subtracting zero changes no value, not even -0, so this compiles to a broadcast alone.
TACIT_INLINE F32 splat(float value) {
  return value - F32{};
}

TACIT_INLINE U32 splat_word(const void* from) {
  return load<uint32_t>(from) - U32{};
}

template <size_t... kLane>
TACIT_INLINE U32 repeat_four(const uint32_t (&words)[4], std::index_sequence<kLane...> /*lanes*/) {
  return U32{words[kLane % 4]...};
}

// The same four words in each 16 bytes of a vector.
TACIT_INLINE U32 repeat_four(const uint32_t (&words)[4]) {
  return repeat_four(words, std::make_index_sequence<kLanes>());
}

TACIT_INLINE F32 to_float(I32 values) {
  return __builtin_convertvector(values, F32);
}

template <class T>
TACIT_INLINE T larger(T a, T b) {
  return a > b ? a : b;
}

template <class T>
TACIT_INLINE T smaller(T a, T b) {
  return a < b ? a : b;
}

template <size_t kDistance, class Vector, size_t... kLane>
TACIT_INLINE Vector swap_lanes(Vector values, std::index_sequence<kLane...> /*lanes*/) {
  return __builtin_shufflevector(values, values, (kLane ^ kDistance)...);
}

// Combines all lanes, in a fixed order, and leaves the result in each.
template <size_t kDistance = kLanes / 2, class Vector, class Combine>
TACIT_INLINE Vector fold_lanes(Vector values, Combine combine) {
  values = combine(values, swap_lanes<kDistance>(values, std::make_index_sequence<kLanes>()));
  if constexpr (kDistance > 1) return fold_lanes<kDistance / 2>(values, combine);
  return values;
}

template <class Vector>
TACIT_INLINE auto sum_lanes(Vector values) {
  return fold_lanes(values, [](Vector a, Vector b) { return a + b; })[0];
}

// Exchanges the lanes of `a` whose number has the bit kDistance with those of `b` that lack it.
template <size_t kDistance, size_t... kLane>
TACIT_INLINE void exchange_lanes(U32& a, U32& b, std::index_sequence<kLane...> /*lanes*/) {
  const U32 first = a;
  a = __builtin_shufflevector(first, b,
                              ((kLane & kDistance) != 0 ? kLanes + kLane - kDistance : kLane)...);
  b = __builtin_shufflevector(first, b,
                              ((kLane & kDistance) != 0 ? kLanes + kLane : kLane + kDistance)...);
}

template <size_t kDistance = kLanes / 2>
TACIT_INLINE void transpose(U32 (&rows)[kLanes]) {
  TACIT_UNROLL
  for (size_t row = 0; row < kLanes; ++row) {
    if ((row & kDistance) != 0) continue;
    exchange_lanes<kDistance>(rows[row], rows[row + kDistance], std::make_index_sequence<kLanes>());
  }
  if constexpr (kDistance > 1) transpose<kDistance / 2>(rows);
}

// The lanes of `even` and `odd` in turns, from their lower halves (0) or their upper ones (1).
template <size_t kHalf, size_t... kLane>
TACIT_INLINE F32 interleave(F32 even, F32 odd, std::index_sequence<kLane...> /*lanes*/) {
  return __builtin_shufflevector(even, odd,
                                 (kHalf * kLanes / 2 + kLane / 2 + kLane % 2 * kLanes)...);
}

// Rounds to nearest, ties to even, leaving the BF16 in the upper half of each lane and zero below.
TACIT_INLINE U32 round_to_bf16(F32 values) {
  const auto bits = (U32)values;
  const U32 rounded = bits + 0x7fff + (bits >> 16 & 1);
  return ((I32)(bits & 0x7fffffff) > 0x7f800000 ? bits | 0x400000 : rounded) & 0xffff0000;
}

// Half 0 or 1 of each lane, as a BF16.
TACIT_INLINE F32 bf16_half(U32 pairs, int64_t half) {
  return (F32)(half == 0 ? pairs << 16 : pairs & 0xffff0000);
}

}  // namespace tacit::cpu::TACIT_ISA
