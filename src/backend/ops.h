#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "backend/step.h"
#include "checkpoint/model_config.h"
#include "checkpoint/weight_type.h"

namespace tacit {

// A view of float32 activations in a back end's memory.
struct Rows {
  float* data = nullptr;
  int64_t count = 0;
  int64_t width = 0;
  int64_t stride = 0;  // in values, from one row to the next

  Rows slice(int64_t first, int64_t rows) const { return {row(first), rows, width, stride}; }
  Rows first(int64_t rows) const { return slice(0, rows); }
  Rows columns(int64_t first, int64_t values) const {
    return {data + first, count, values, stride};
  }
  float* row(int64_t index) const { return data + index * stride; }
};

// Float32 weights in a back end's memory. May be empty where an op calls them optional.
struct Vector {
  const float* data = nullptr;
  int64_t size = 0;
};

// A stack of weight matrices [count][outputs][inputs]: one, or one for each head or expert. Only
// the back end that made it knows its layout.
struct Matrix {
  virtual ~Matrix() = default;

  std::string name;
  WeightType type = WeightType::kF32;  // as stored in the checkpoint
  int64_t count = 0;
  int64_t outputs = 0;
  int64_t inputs = 0;
};

// One cached row for each slot. Only the back end that made it knows its format.
struct CacheStream {
  virtual ~CacheStream() = default;

  int64_t head_dim() const { return width / heads; }

  int64_t width = 0;
  int64_t heads = 1;  // equal parts of a row that attention reads separately
  int64_t row_bytes = 0;
};

// out = weights * input + bias, or the same added to what `out` holds.
struct Projection {
  const Matrix* weights = nullptr;
  Rows out;
  Vector bias;  // optional
  bool accumulate = false;
};

// Rotates 2 * frequencies.size values, `offset` values into every head.
struct Rotation {
  Vector frequencies;
  RopeStyle style = RopeStyle::kPairs;
  int64_t head_dim = 0;
  int64_t offset = 0;
  float magnitude = 1;  // multiplies the cosine and the sine
};

// The cache slots that rows attend to. It applies only to a row that has more than top_k positions
// to choose from; the others attend to them all.
struct Selection {
  int32_t* slots = nullptr;  // [rows][top_k], in order of position
  int64_t top_k = 0;

  bool limits(int32_t position) const { return slots != nullptr && position >= top_k; }
};

struct GroupedAttention {
  const CacheStream* keys = nullptr;    // [kv_heads * head_dim]
  const CacheStream* values = nullptr;  // [kv_heads * head_dim]
  float scale = 0;
};

struct LatentAttention {
  const CacheStream* latents = nullptr;  // [kv_rank + rope_dim]
  const Matrix* key_up = nullptr;        // [heads][kv_rank][nope_dim]
  const Matrix* value_up = nullptr;      // [heads][value_dim][kv_rank]
  float scale = 0;
  Selection selection;  // optional
};

// down * (silu(gate * x) * (up * x)). For experts, each is a stack.
struct GatedMlp {
  const Matrix* gate = nullptr;
  const Matrix* up = nullptr;
  const Matrix* down = nullptr;
};

// Where a layer's routed experts are, and how much each is used. A place holds one expert, and an
// expert may have several. Unless ranks hold whole experts, expert e has place e on all of them.
struct ExpertPlaces {
  // The place that serves a row's choice of `expert`. Its copies take turns, by the row's slot.
  constexpr int32_t choose(int32_t expert, int32_t cache_slot) const {
    if (table == nullptr) return expert;
    const int32_t* entry = table + int64_t{expert} * stride;
    return entry[1 + cache_slot % entry[0]];
  }

  // Which matrix of this rank's stacks a place is, or -1.
  constexpr int32_t matrix_at(int32_t place) const {
    if (table == nullptr) return place;
    return place >= own_begin && place < own_end ? place - own_begin : -1;
  }

  const int32_t* table = nullptr;  // optional, [experts][stride]: a count, then so many places
  int32_t stride = 0;
  int32_t own_begin = 0;
  int32_t own_end = 0;
  uint32_t* counts = nullptr;  // optional, [places]: the choices so far on any rank, modulo 2^32
};

// The experts that each row uses.
struct Routing {
  static constexpr int32_t kNoExpert = -1;  // a choice that adds nothing

  int32_t* experts = nullptr;  // [rows][used], best first, as matrices of this rank's stacks
  float* weights = nullptr;    // [rows][used]
  int64_t used = 0;
  ExpertPlaces places;  // for route()
};

// What a model is written in. An op only enqueues work: its results may not exist when it returns.
// Tokens, positions, slots and page tables come from the step that was begun last, and an op that
// uses them takes that step's rows. An output may be its op's input only where that is stated.
//
// On a deterministic back end, a row's result never depends on the other rows of its step or on the
// number of threads; on others, only its rounding may. A NaN may reach earlier rows of its own
// sequence, and no other row. Ties between scores go to the lower index.
class Ops {
 public:
  virtual ~Ops() = default;

  // `step` must stay unchanged until its results have been read.
  virtual void begin_step(const Step& step) = 0;

  // Waits for the work enqueued so far, and shows some of the back end's memory to the host until
  // the next call.
  virtual std::span<const std::byte> read(std::span<const std::byte> memory) = 0;

  template <class T>
  std::span<const T> read_array(const T* values, int64_t count) {
    const std::span bytes = read(std::as_bytes(std::span(values, count)));
    return {reinterpret_cast<const T*>(bytes.data()), static_cast<size_t>(count)};
  }

  // False only if no row of the step sees more than `positions` positions.
  virtual bool context_may_exceed(int64_t positions) const = 0;

  // `table` has the rows of the tokens from `first_token` on. Any other token gives zeros.
  virtual void embed(const Matrix& table, int64_t first_token, Rows out) = 0;

  // Copies the step's output rows.
  virtual void gather_outputs(Rows in, Rows out) = 0;

  // Normalises each run of weight.size values by itself. May work in place.
  virtual void rms_norm(Rows in, Vector weight, float epsilon, Rows out) = 0;

  virtual void layer_norm(Rows in_out, Vector weight, Vector bias, float epsilon) = 0;

  // Several projections of one input.
  virtual void linear(Rows in, std::span<const Projection> projections) = 0;
  void project(Rows in, const Projection& projection) { linear(in, {&projection, 1}); }

  virtual void rope(Rows in_out, const Rotation& rotation) = 0;

  virtual void cache_write(Rows in, const CacheStream& stream) = 0;

  // Scores each visible position as the sum over heads of head_weight * relu(query . key), and
  // keeps the best. `queries` is [heads * keys.width], and `head_weights` is [heads].
  virtual void select(Rows queries, Rows head_weights, const CacheStream& keys, Selection out) = 0;

  // `queries` and `out` are [heads * head_dim].
  virtual void grouped_attention(Rows queries, const GroupedAttention& attention, Rows out) = 0;

  // `queries` is [heads * (nope_dim + rope_dim)], and `out` is [heads * value_dim].
  virtual void latent_attention(Rows queries, const LatentAttention& attention, Rows out) = 0;

  // Adds the result to `sum`.
  virtual void feed_forward(Rows in, const GatedMlp& mlp, Rows sum) = 0;

  // `logits` is [config.count]. Their gating gives the scores, and the scores plus the optional
  // `bias` choose the experts. The weights are the chosen scores, without the bias.
  virtual void route(Rows logits, Vector bias, const ExpertsConfig& config, Routing out) = 0;

  // Routed experts start and join apart, so that other ops can overlap them. `in` and the routing
  // must stay unchanged until the join, which adds the weighted results to `sum`. Where ranks hold
  // whole experts, it may leave that to the all_reduce() of `sum`, which must then come next.
  virtual void start_experts(Rows in, const GatedMlp& experts, Routing routing) = 0;
  virtual void join_experts(Rows sum) = 0;

  // Between these two, each rank adds its own part of a result to `sum`, and reads nothing there.
  // Afterwards all have the same bits: what rank 0 began with, plus every part. Without begin_sum()
  // the rows are simply summed. They must be adjacent. On one rank, neither does anything.
  virtual void begin_sum(Rows sum) = 0;
  virtual void all_reduce(Rows sum) = 0;

  // Rank r has filled the columns from bounds[r] to bounds[r + 1]. Fills the others.
  virtual void all_gather(Rows rows, std::span<const int64_t> bounds) = 0;
};

}  // namespace tacit
