#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backend/cpu/strip.h"
#include "checkpoint/weight_type.h"

// What the CPU back end asks of an instruction set. The sources in kernels/ are compiled once for
// each, and every kernel runs on one thread.
namespace tacit::cpu {

// Activations are quantised, and quantised weights decoded, in runs of this many values.
inline constexpr int64_t kRunValues = 32;

// One run of activations: value i is scale * codes[i].
struct Int8Run {
  int8_t codes[kRunValues];
  float scale;
  float sum;                // of the values, for weights that subtract a minimum
  int32_t bias;             // -128 * the sum of the codes, for weights that are stored plus 128
  int32_t first_half_bias;  // the same over 16 codes
};

// How the rows that multiply a strip are held. Each is padded with zeros to whole runs.
enum class InputForm { kInt8, kBf16, kFloat };
inline constexpr int kInputForms = 3;

// The bytes of one run in each form.
inline constexpr int64_t kRunBytes[kInputForms] = {sizeof(Int8Run), 2 * kRunValues, 4 * kRunValues};

// One input row's products with the rows of a strip.
struct alignas(64) StripSums {
  float values[kStripRows];
};

struct StripProduct {
  WeightType type;
  const std::byte* strip;
  const std::byte* next;  // the strip to prefetch, if it is not the one that follows in memory
  int64_t width;          // values in a row
  InputForm form;
  const std::byte* const* inputs;
  int64_t count;  // of inputs
};

// Where the first `width` sums of each input go: to row i of `out`, or to row rows[i].
struct SumsTarget {
  float* out;
  int64_t stride;
  int64_t width;
  bool accumulate;
  const float* bias;     // optional, [width]
  const int32_t* rows;   // optional
  const float* factors;  // optional: scales each input's sums
};

// As in GatedMlp.
struct SwiGlu {
  float limit;
  float alpha;
  float up_bias;
};

// Attention works on groups of queries that share their keys, one segment of keys at a time. The
// segments are always cut at the same places and merged in order, whether one thread takes them in
// turn or several at once, so the split does not change a bit of the result.
inline constexpr int64_t kGroupQueries = 2 * kStripRows;
inline constexpr int64_t kSegmentKeys = 256;

struct AttentionSegment {
  const std::byte* query_strips;  // BF16 if the cache is and has_bf16_dot, else F32
  int64_t queries;                // at most kGroupQueries
  const int32_t* visible;         // [kGroupQueries]: how many of these keys each query sees
  InputForm cache_form;           // kBf16 or kFloat
  const std::byte* const* keys;
  const std::byte* const* values;
  int64_t count;    // of keys and of values, at most kSegmentKeys
  int64_t key_dim;  // even
  int64_t value_dim;
  float scale;
};

// A softmax over some of the keys, not yet divided by its total.
struct AttentionPart {
  float* largest;   // [kGroupQueries] scores
  float* total;     // [kGroupQueries] sums of exp(score - largest)
  float* weighted;  // [queries][value_dim padded to whole strips]
};

struct IndexScoring {
  const std::byte* query_strips;  // as for attention
  const float* head_weights;      // padded with zeros to whole strips
  int64_t heads;
  InputForm cache_form;
  const std::byte* const* keys;
  int64_t count;  // of keys, at most kSegmentKeys
  int64_t key_dim;
};

inline constexpr int64_t kMaxMixedRows = 5;

// The delta rule works on strips of this many columns of a head's state, which are independent.
// A strip is [key_dim][kDeltaColumns], and so stays in the first-level cache from token to token.
inline constexpr int64_t kDeltaColumns = 32;

// What one token does to one head. The first four arrays have key_dim values.
struct DeltaToken {
  float* query;   // scaled, and multiplied by the decays
  float* key;     // of unit length
  float* decays;  // of the state's rows
  float* decayed_key;
  float query_dot_key;  // without the decays
  float beta;
  const float* value;
  float* out;  // null if only the state is wanted
};

struct DeltaStrip {
  const float* from;  // the state before the token
  float* to;          // after it; may be `from`
  int64_t key_dim;
  int64_t first_column;  // in the head
  int64_t columns;       // that are not padding
};

struct Kernels {
  const char* name;
  const char* arithmetic;  // the name of the oldest set that gives the same bits
  bool has_bf16_dot;       // whether multiply() takes kBf16 inputs for BF16 and FP8 weights

  // Converts `count` values, padding them to whole runs.
  void (*prepare_input)(const float* values, int64_t count, InputForm form, std::byte* out);

  // Quantised weights but FP8 take kInt8 inputs, and all weights take kFloat. Each input's sums
  // have the same bits whatever the other inputs are, and however many.
  void (*multiply)(const StripProduct& product, StripSums* sums);

  void (*store_sums)(const StripSums* sums, int64_t count, const SumsTarget& target);

  // Writes the activation of gate[i] and up[i] as one run at out + i * stride.
  void (*gate_sums)(const StripSums* gate, const StripSums* up, int64_t count, SwiGlu activation,
                    InputForm form, std::byte* out, int64_t stride);

  void (*to_bf16)(const float* values, int64_t count, std::byte* out);

  // Widens rows of the FP8 cache to kBf16 or kFloat, each padded to whole runs and after the last,
  // and points `rows` at the results.
  void (*widen_fp8)(const std::byte** rows, int64_t count, int64_t width, InputForm form,
                    std::byte* out);

  void (*scale_row)(const float* values, int64_t count, float factor, float* out);

  void (*rms_norm)(const float* in, const float* weight, int64_t count, float epsilon, float* out);

  float (*sum_squares)(const float* values, int64_t count);

  // Multiplies each value by the sigmoid of its gate, or by its SiLU.
  void (*gate_row)(const float* gates, int64_t count, bool silu, float* in_out);

  // out[j] = the sum over i of weights[i][j] * in[i], for rows of `count` values. There are at most
  // kMaxMixedRows inputs, and an output may be one of them.
  void (*mix_rows)(const float* const* in, int64_t inputs, const float* weights, float* const* out,
                   int64_t outputs, int64_t count);

  // The SiLU of the sum of each tap's input, unless that is null, times its row of `weights`.
  void (*convolve)(const float* const* in, int64_t taps, const float* weights, int64_t stride,
                   int64_t count, float* out);

  // decays[i] = exp(bound * sigmoid(-rate * (in[i] + bias[i]))).
  void (*bounded_decays)(const float* in, const float* bias, float rate, float bound, int64_t count,
                         float* decays);

  // Fills in the token's query, keys and their product. It must have its decays.
  void (*prepare_delta)(const float* query, const float* key, int64_t key_dim, float epsilon,
                        DeltaToken& token);

  void (*advance_delta)(const DeltaToken& token, const DeltaStrip& strip);

  void (*attend)(const AttentionSegment& segment, const AttentionPart& out);

  void (*merge_attention)(const AttentionPart& later, int64_t queries, int64_t value_dim,
                          const AttentionPart& into);

  void (*score_index)(const IndexScoring& scoring, float* scores);

  // Here a head is any query, and there are no weights. Writes each one's largest product with the
  // keys, padded to whole strips.
  void (*best_matches)(const IndexScoring& scoring, float* best);

  // For measuring ceilings. The first returns how many multiply-adds it did.
  int64_t (*repeat_multiply_adds)(InputForm form, int64_t rounds);
  void (*read_memory)(const std::byte* memory, int64_t bytes);
};

// Those that this processor can run, best first.
std::vector<const Kernels*> usable_kernels();

}  // namespace tacit::cpu
