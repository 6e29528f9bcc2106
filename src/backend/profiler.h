#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "backend/backend.h"

namespace tacit {

// One call of an op.
struct OpEvent {
  std::string name;  // the same in every layer
  std::chrono::steady_clock::time_point start;
  std::chrono::steady_clock::time_point end;
  Work work;
};

// Passes ops on to a back end, waits for each, and records its time and the work that it implies.
class Profiler final : public Ops {
 public:
  explicit Profiler(Backend& backend) : backend_(backend) {}

  const std::vector<OpEvent>& events() const { return events_; }

  void begin_step(const Step& step) override;
  std::span<const std::byte> read(std::span<const std::byte> memory) override;
  bool context_may_exceed(int64_t positions) const override;
  void embed(const Matrix& table, int64_t first_token, Rows out) override;
  void gather_outputs(Rows in, Rows out) override;
  void rms_norm(Rows in, Vector weight, float epsilon, Rows out) override;
  void layer_norm(Rows in_out, Vector weight, Vector bias, float epsilon) override;
  void linear(Rows in, std::span<const Projection> projections) override;
  void rope(Rows in_out, const Rotation& rotation) override;
  void cache_write(Rows in, const CacheStream& stream) override;
  void select(Rows queries, Rows head_weights, const CacheStream& keys, Selection out) override;
  void grouped_attention(Rows queries, const GroupedAttention& attention, Rows out) override;
  void latent_attention(Rows queries, const LatentAttention& attention, Rows out) override;
  void feed_forward(Rows in, const GatedMlp& mlp, Rows sum) override;
  void route(Rows logits, Vector bias, const ExpertsConfig& config, Routing out) override;
  void start_experts(Rows in, const GatedMlp& experts, Routing routing) override;
  void join_experts(Rows sum) override;
  void begin_sum(Rows sum) override;
  void all_reduce(Rows sum) override;
  void all_gather(Rows rows, std::span<const int64_t> bounds) override;

 private:
  template <class Call>
  void record(std::string name, const Work& work, const Call& call);

  // Each row multiplies `key_multiply_adds` for each of the keys(position) keys that it sees.
  template <class Keys>
  Work cache_work(int64_t key_bytes, int64_t key_multiply_adds, const Keys& keys) const;

  Backend& backend_;
  const Step* step_ = nullptr;
  Work join_work_;
  std::vector<OpEvent> events_;
};

}  // namespace tacit
