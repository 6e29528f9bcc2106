#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>

#include "backend/step.h"
#include "base/arithmetic.h"
#include "checkpoint/model_config.h"
#include "checkpoint/weight_type.h"

// The memory, weights and settings that ops are given.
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

  bool operator==(const Rows& other) const = default;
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

// One cached entry for each aligned run of `ratio` positions. It lies across span() adjacent slots,
// and is written whole by the row that has the last of them, `delay` positions after the run's end.
// An entry fills at most a page, so those of long runs share a stream by having different delays.
struct Entries {
  static constexpr int64_t span_for(int64_t ratio) { return std::min<int64_t>(ratio, kPageSlots); }

  constexpr int64_t span() const { return span_for(ratio); }
  int64_t width() const { return stream->width * span(); }

  // The position of an entry's first slot.
  constexpr int64_t start(int64_t run) const { return (run + 1) * ratio + delay - span(); }
  constexpr bool is_cached(int64_t run, int32_t position) const {
    return start(run) <= position + 1 - span();
  }

  // Of a tree's rows, only those that lie at their own positions' places write.
  bool is_written_by(const Step& step, int64_t row) const {
    const int32_t end = step.positions[row] + 1;
    return end % ratio == delay && step.positions_in_place(row) == end;
  }

  const CacheStream* stream = nullptr;  // from Backend::declare_entries()
  int64_t ratio = 0;                    // a power of two
  int64_t delay = 0;                    // whole pages, and less than the ratio
};

// Some float32 values of every sequence's recurrent state.
struct StateTensor {
  int64_t offset = 0;  // in a slot
  int64_t values = 0;
};

// Slots that each hold all the state of a sequence at one position, in a back end's memory.
struct StatePool {
  constexpr float* at(int32_t slot, StateTensor tensor) const {
    return data + slot * slot_values + tensor.offset;
  }

  float* data = nullptr;
  int64_t slot_values = 0;
};

// State that holds a sequence's last rows of some activations. Position p is its row p % rows.
struct Window {
  StateTensor state;  // [rows][width]
  int64_t rows = 0;
};

// The heads of one layer of linear attention.
struct DeltaHeads {
  // A head's state is padded to a multiple of this many columns. Its order is the back end's own.
  static constexpr int64_t kColumns = 32;

  constexpr int64_t head_values() const { return key_dim * round_up(value_dim, kColumns); }
  constexpr int64_t key_head_of(int64_t head) const { return (first + head) / group % key_heads; }

  int64_t key_heads = 0;
  int64_t value_heads = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;
  int64_t first = 0;  // see key_head_of()
  int64_t group = 1;

  // With x for a decay's input plus its bias, the log of the decay is rate * softplus(x), one for
  // the head. With a bound it is bound * sigmoid(-rate * x), one for each row of the head's state.
  Vector rates;  // [value_heads], negative
  Vector decay_bias;
  std::optional<float> decay_bound;

  StateTensor state;  // [value_heads][head_values()]
};

// Each head hashes one length of n-gram, from 2 tokens up, to a row of its own part of a table: the
// exclusive or of each token times its multiplier, modulo the head's size, plus its offset.
struct NgramHash {
  std::span<const int64_t> multipliers;  // for the token itself, then for each one before it
  std::span<const int64_t> sizes;        // [heads], shorter n-grams first
  std::span<const int64_t> offsets;      // likewise
  TokenId boundary = 0;  // stands in for earlier tokens from its last use on, and before the start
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
  // Where a row's last whole run began.
  static constexpr int32_t run_start(int32_t position, int32_t run) {
    return ((position + 1) / run - 1) * run;
  }

  Vector frequencies;
  RopeStyle style = RopeStyle::kPairs;
  int64_t head_dim = 0;
  int64_t offset = 0;
  float magnitude = 1;  // multiplies the cosine and the sine
  int32_t run = 1;      // a row is rotated as at its run_start()
};

// The cache slots that rows attend to. Positions are chosen in aligned runs of `pool`, and a row's
// tail, which follows the runs that it may choose from, is always taken. It applies only to a row
// that has more than top_k / pool of those; the others attend to all their positions.
struct Selection {
  int32_t* slots = nullptr;  // [rows][heads][stride()], in order of position
  int64_t top_k = 0;         // a multiple of `pool`
  int64_t pool = 1;
  bool takes_own_run = false;  // the tail has the row's own run, even if the row ends it
  int64_t heads = 1;           // 1 for all KV heads together, or one for each

  constexpr int64_t stride() const { return top_k + pool - (takes_own_run ? 0 : 1); }
  constexpr bool limits(int32_t position) const { return slots != nullptr && position >= stride(); }
  constexpr int64_t runs(int32_t position) const {
    return (position + (takes_own_run ? 0 : 1)) / pool;
  }
  constexpr int64_t tail(int32_t position) const { return position + 1 - runs(position) * pool; }

  // How many positions a row attends to.
  constexpr int64_t seen(int32_t position) const {
    return limits(position) ? top_k + tail(position) : position + 1;
  }

  constexpr int32_t* slots_of(int64_t row, int64_t kv_head = 0) const {
    return slots + (row * heads + kv_head % heads) * stride();
  }
};

struct GroupedAttention {
  const CacheStream* keys = nullptr;    // [kv_heads * head_dim]
  const CacheStream* values = nullptr;  // [kv_heads * head_dim]
  float scale = 0;
  Selection selection;  // optional
};

struct LatentAttention {
  const CacheStream* latents = nullptr;  // [kv_rank + rope_dim]
  const Matrix* key_up = nullptr;        // [heads][kv_rank][nope_dim]
  const Matrix* value_up = nullptr;      // [heads][value_dim][kv_rank]
  float scale = 0;
  Selection selection;  // optional
};

// down * (g * sigmoid(alpha * g) * (u + up_bias)), with g = gate * x and u = up * x. For experts,
// each is a stack.
struct GatedMlp {
  const Matrix* gate = nullptr;
  const Matrix* up = nullptr;
  const Matrix* down = nullptr;

  // g is first cut off at this, and u at this magnitude.
  float limit = std::numeric_limits<float>::infinity();
  float alpha = 1;
  float up_bias = 0;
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

  std::span<int32_t> choices(int64_t rows) const { return {experts, experts + rows * used}; }

  int32_t* experts = nullptr;  // [rows][used], best first, as matrices of this rank's stacks
  float* weights = nullptr;    // [rows][used]
  int64_t used = 0;
  ExpertPlaces places;  // for op::Route
};

}  // namespace tacit
