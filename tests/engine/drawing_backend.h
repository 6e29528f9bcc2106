#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "backend/reference/reference_backend.h"

namespace tacit::test {

// The reference ops with a token drawer, which holds its caller to that interface's rules.
class DrawingBackend final : public ReferenceBackend, public TokenDrawer {
 public:
  explicit DrawingBackend(const Parallelism& parallelism = {})
      : ReferenceBackend(
            {.precision = Precision::kFloat32, .threads = 1, .parallelism = parallelism}) {}

  TokenDrawer* token_drawer() override { return this; }
  void run_step(const Step& step, Pass pass) override;
  void gather_logits(Rows logits) override;
  std::span<const std::byte> read(std::span<const std::byte> memory) override;
  void enqueue(const Op& op) override;

  void start(Rows logits, std::span<const Draw> draws) override;
  std::span<const TokenId> finish() override;

  int64_t bytes_read = 0;  // of logits
  int64_t rows_gathered = 0;

 private:
  Step step_;
  const void* expert_counts_ = nullptr;
  std::deque<std::vector<TokenId>> unfinished_;
  std::vector<TokenId> finished_;
};

}  // namespace tacit::test
