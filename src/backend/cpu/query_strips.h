#pragma once

#include <span>

#include "backend/cpu/context.h"
#include "backend/host_backend.h"

namespace tacit::cpu {

inline InputForm cache_form(const HostCacheStream& stream) {
  return stream.format == CacheFormat::kBf16 ? InputForm::kBf16 : InputForm::kFloat;
}

// A query, which may lie in two pieces.
struct Query {
  std::span<const float> start;
  std::span<const float> rest;
};

// Packs queries of `width` values as the strips that the attention kernels multiply keys by.
class QueryPacker {
 public:
  QueryPacker(const Kernels& kernels, const HostCacheStream& keys, int64_t width);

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
