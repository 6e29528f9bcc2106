#pragma once

#include <span>

#include "backend/cuda/kernels/staged.h"
#include "backend/cuda/stream.h"
#include "backend/op_arguments.h"
#include "backend/row_split.h"

// What comes before and after the collectives.
namespace tacit::cuda {

struct ExactTerms {
  float* values = nullptr;
  double* terms = nullptr;
  int64_t count = 0;
  bool accumulate = false;  // `terms` holds some already
};

// From the values to their exact_term(), and back.
void make_exact_terms(Stream& stream, const ExactTerms& job);
void round_exact_terms(Stream& stream, const ExactTerms& job);

// For rows that are too long for the one block that a row program gives each.
struct WideCopy {
  Rows from;
  Rows to;
};

// All have the same number of rows.
void copy_wide_rows(Stream& stream, std::span<const WideCopy> copies);

// A step's rows, and the same as they cross between the ranks.
struct RowPieces {
  Rows rows;
  RowSplit split;
  Staged pieces;  // [ranks][split.most()][width]
};

// Leaves zeros in the rows, and in what a rank's piece has beyond its own.
void move_rows_to_pieces(Stream& stream, const RowPieces& job);

struct GatheredRows {
  RowPieces from;
  Staged copy;          // optional: gets the rows too
  int32_t source = -1;  // a rank whose rows stand in for every rank's
};

void copy_pieces_to_rows(Stream& stream, const GatheredRows& job);

}  // namespace tacit::cuda
