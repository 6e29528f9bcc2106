#pragma once

#include "backend/cuda/stream.h"
#include "backend/op_arguments.h"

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

void copy_wide_rows(Stream& stream, const WideCopy& job);

}  // namespace tacit::cuda
