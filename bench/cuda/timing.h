#pragma once

#include <string_view>

#include "backend/cuda/cuda_backend.h"

namespace tacit::bench {

// The median seconds of a call of `enqueue`, over several batches of `calls` calls.
double median_seconds(Backend& backend, int calls, FunctionRef<void()> enqueue);

// The same for `enqueue` recorded in a graph, as a decode step runs it.
double replayed_seconds(cuda::CudaBackend& backend, FunctionRef<void()> enqueue);

// Prints a time, and its work's share of the bandwidth and of the tensor cores' rate.
void report(std::string_view name, double seconds, double bytes, double multiply_adds,
            const Ceilings& ceilings);

// Rows of Gaussian values, as a card draws less power on zeros.
Rows random_rows(Backend& backend, int64_t count, int64_t width);

// Each sequence adds `added` tokens after `depth`, on pages of its own from a shuffled pool of
// `slots_each` for each. The last row of each is an output.
Step step_at_depth(int64_t sequences, int64_t depth, int64_t added, int64_t slots_each);

// Gives every slot of the stream random values.
void fill_cache(Backend& backend, const CacheStream& stream, int64_t slots);

void time_products(const Ceilings& ceilings);
void time_int8_products(const Ceilings& ceilings);
void time_other_types(const Ceilings& ceilings);
void time_attention(const Ceilings& ceilings);
void time_delta_rule(const Ceilings& ceilings);
void time_steps(const Ceilings& ceilings);
void time_hybrid_steps(const Ceilings& ceilings);

}  // namespace tacit::bench
