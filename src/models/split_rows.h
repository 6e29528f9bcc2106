#pragma once

#include "backend/ops.h"

// Steps whose rows the ranks share out, as docs/parallel.md describes.
namespace tacit {

// Whether ranks can share out a step's rows, which takes a KV cache that each has whole.
bool can_split_rows(const ModelConfig& config);

// Caches the step's `rows`. If the rank has only fewer `own_rows`, as their first, it gathers the
// others, and ops take its own rows before and after.
void cache_rows(Ops& ops, int64_t own_rows, Rows rows, const CacheStream* stream);

}  // namespace tacit
