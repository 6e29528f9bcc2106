#pragma once

#include "backend/cpu/kernels.h"

// The members of Kernels, which documents them.
namespace tacit::cpu::TACIT_ISA {

void prepare_input(const float* values, int64_t count, InputForm form, std::byte* out);
void multiply(const StripProduct& product, StripSums* sums);
void store_sums(const StripSums* sums, int64_t count, const SumsTarget& target);
void gate_sums(const StripSums* gate, const StripSums* up, int64_t count, InputForm form,
               std::byte* out, int64_t stride);
void to_bf16(const float* values, int64_t count, std::byte* out);
void widen_fp8(const std::byte* codes, int64_t count, float scale, InputForm form,
               const std::byte* ahead, std::byte* out);
void scale_row(const float* values, int64_t count, float factor, float* out);
void rms_norm(const float* in, const float* weight, int64_t count, float epsilon, float* out);
void attend(const AttentionSegment& segment, const AttentionPart& out);
void merge_attention(const AttentionPart& later, int64_t queries, int64_t value_dim,
                     const AttentionPart& into);
void score_index(const IndexScoring& scoring, float* scores);
int64_t repeat_multiply_adds(InputForm form, int64_t rounds);
void read_memory(const std::byte* memory, int64_t bytes);

// Between the sources of this folder.
struct FloatProduct;
void multiply_f32(const FloatProduct& product, StripSums* sums);
void multiply_quantised(const StripProduct& product, StripSums* sums);

}  // namespace tacit::cpu::TACIT_ISA
