#pragma once

#include <span>

#include "backend/cuda/kernels/product.h"

// How each kernel's work is cut up, so that it fills a card.
namespace tacit::cuda {

inline std::span<const Target> targets_of(const Product& product) {
  return std::span(product.targets).first(product.target_count);
}

// Whether any target has, the shared expert's included.
bool has_form(const Product& product, Form form);

// Of the weights that a plain product, or one by head, reads.
int64_t weight_bytes_of(const Product& product);

// Splits for so many `matrices` of each stack. They decide the order of the sums, so the card and
// the rows play no part.
int fixed_splits(const Product& product, int64_t matrices);

// The splits for blocks of 8 rows, where there are `groups` of those for each strip.
int fastest_splits(const Card& card, const Product& product, int64_t groups);

// Whether all the warps of such blocks run at once.
bool runs_in_one_wave(const Card& card, const Product& product, int64_t groups, int splits);

// Above 1 where a strip is too short to be worth a warp.
int strips_for_each_warp(const Card& card, const Product& product, int64_t groups);

// These leave the partials unset.
WideProduct shape_wide(const Card& card, const Product& product, int block_rows);
WideProduct shape_float_wide(const Card& card, const Product& product);

}  // namespace tacit::cuda
