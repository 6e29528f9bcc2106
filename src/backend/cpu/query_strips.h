#pragma once

#include <span>

#include "backend/cpu/context.h"

namespace tacit::cpu {

// A query, which may lie in two pieces.
struct Query {
  std::span<const float> start;
  std::span<const float> rest;
};

// Packs queries of `width` values as the strips that the attention kernels multiply keys by.
class QueryPacker {
 public:
  QueryPacker(const Context& context, int64_t width);

  int64_t packed_bytes(int64_t queries) const;

  void pack(int64_t queries, FunctionRef<Query(int64_t)> query, Buffer& scratch,
            std::byte* strips) const;

 private:
  std::byte* convert(std::span<const float> values, std::byte* out) const;

  const Kernels& kernels_;
  WeightType type_;
  int64_t width_;
};

}  // namespace tacit::cpu
