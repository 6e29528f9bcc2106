#pragma once

#include "backend/cpu/kernels.h"

// The members of Kernels, which documents them.
namespace tacit::cpu::TACIT_ISA {

void prepare_input(const float* values, int64_t count, InputForm form, std::byte* out);
void multiply(const StripProduct& product, StripSums* sums);
void store_sums(const StripSums* sums, int64_t count, const SumsTarget& target);
void gate_sums(const StripSums* gate, const StripSums* up, int64_t count, SwiGlu activation,
               InputForm form, std::byte* out, int64_t stride);
void to_bf16(const float* values, int64_t count, std::byte* out);
void widen_fp8(const std::byte** rows, int64_t count, int64_t width, InputForm form,
               std::byte* out);
void scale_row(const float* values, int64_t count, float factor, float* out);
void rms_norm(const float* in, const float* weight, int64_t count, float epsilon, float* out);
float sum_squares(const float* values, int64_t count);
void gate_row(const float* gates, int64_t count, bool silu, float* in_out);
void mix_rows(const float* const* in, int64_t inputs, const float* weights, float* const* out,
              int64_t outputs, int64_t count);
void convolve(const float* const* in, int64_t taps, const float* weights, int64_t stride,
              int64_t count, float* out);
void bounded_decays(const float* in, const float* bias, float rate, float bound, int64_t count,
                    float* decays);
void prepare_delta(const float* query, const float* key, int64_t key_dim, float epsilon,
                   DeltaToken& token);
void advance_delta(const DeltaToken& token, const DeltaStrip& strip);
void attend(const AttentionSegment& segment, const AttentionPart& out);
void merge_attention(const AttentionPart& later, int64_t queries, int64_t value_dim,
                     const AttentionPart& into);
void score_index(const IndexScoring& scoring, float* scores);
void best_matches(const IndexScoring& scoring, float* best);
int64_t repeat_multiply_adds(InputForm form, int64_t rounds);
void read_memory(const std::byte* memory, int64_t bytes);

// Between the sources of this folder.
struct FloatProduct;
void multiply_f32(const FloatProduct& product, StripSums* sums);
void multiply_quantised(const StripProduct& product, StripSums* sums);

}  // namespace tacit::cpu::TACIT_ISA
