#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "backend/op_arguments.h"
#include "backend/row_split.h"
#include "backend/step.h"
#include "backend/work.h"
#include "base/function_ref.h"

namespace tacit {

class Ops;
struct Tensor;

// What the profiler and the plan's estimate tell apart.
enum class OpKind {
  kLocal,          // bound by the device's memory or its arithmetic
  kRoutedExperts,  // the same, but its weights may be offloaded to the host
  kAllReduce,
  kAllGather,
  kHalfAllReduce,  // a reduce-scatter or an all-gather, in the precision of the ranks' sums
  kMarker,         // has no time of its own
};

// For an op whose work depends on the step, or on results that it reads back through `ops`.
struct WorkContext {
  const Step& step;
  Ops& ops;
};

// Every op has:
//   kName      by which a back end refuses it
//   inputs()   the activations that it reads, as a range of Rows
//   outputs()  those that it may overwrite
//   work()     the least that it must do, given a WorkContext if it takes one
// It may also have a label(), if profiles do not call it kName, and a kKind or a kind() other
// than kLocal.
//
// Tokens, positions, slots and page tables come from the step that was begun last, and an op that
// uses them takes that step's rows. An output may be its op's input only where that is stated.
namespace op {

using NoRows = std::array<Rows, 0>;

// `table` has the rows of the tokens from `first_token` on. Any other token gives zeros.
struct Embed {
  static constexpr std::string_view kName = "embed";
  NoRows inputs() const { return {}; }
  auto outputs() const { return std::array{out}; }
  Work work() const;

  const Matrix* table = nullptr;
  int64_t first_token = 0;
  Rows out;
};

// Joins the table's rows for each head's n-gram that ends at the row. The table stays in its file
// on any device. The window has the earlier tokens, and `tokens` gets the step's, both as floats.
struct EmbedNgrams {
  static constexpr std::string_view kName = "embed n-grams";
  NoRows inputs() const { return {}; }
  auto outputs() const { return std::array{tokens, out}; }
  Work work() const;

  const Tensor* table = nullptr;  // on the host; it and the hash's spans last as long as the model
  NgramHash hash;
  Window window;
  Rows tokens;  // [1]
  Rows out;     // [heads][a row of the table]
};

struct Add {
  static constexpr std::string_view kName = "add";
  auto inputs() const { return std::array{in, sum}; }
  auto outputs() const { return std::array{sum}; }
  Work work() const;

  Rows in;
  Rows sum;
};

// Copies the step's output rows.
struct GatherOutputs {
  static constexpr std::string_view kName = "gather outputs";
  auto inputs() const { return std::array{in}; }
  auto outputs() const { return std::array{out}; }
  Work work() const;

  Rows in;
  Rows out;
};

// Normalises each run of weight.size values by itself. May work in place.
struct RmsNorm {
  static constexpr std::string_view kName = "RMS norm";
  std::string label() const { return "norm"; }
  auto inputs() const { return std::array{in}; }
  auto outputs() const { return std::array{out}; }
  Work work() const;

  Rows in;
  Vector weight;
  float epsilon = 0;
  Rows out;
};

struct LayerNorm {
  static constexpr std::string_view kName = "layer norm";
  std::string label() const { return "norm"; }
  auto inputs() const { return std::array{in_out}; }
  auto outputs() const { return std::array{in_out}; }
  Work work() const;

  Rows in_out;
  Vector weight;
  Vector bias;
  float epsilon = 0;
};

// Several projections of one input.
struct Linear {
  static constexpr std::string_view kName = "linear";
  std::string label() const;
  auto inputs() const { return std::array{in}; }
  auto outputs() const { return std::views::transform(projections, &Projection::out); }
  Work work() const;

  Rows in;
  std::span<const Projection> projections;
};

struct Rope {
  static constexpr std::string_view kName = "rope";
  auto inputs() const { return std::array{in_out}; }
  auto outputs() const { return std::array{in_out}; }
  Work work() const;

  Rows in_out;
  Rotation rotation;
};

struct CacheWrite {
  static constexpr std::string_view kName = "cache write";
  auto inputs() const { return std::array{in}; }
  NoRows outputs() const { return {}; }
  Work work() const;

  Rows in;
  const CacheStream* stream = nullptr;
};

// For each row that ends an aligned run of positions, replaces in_out with the run's key: the mean
// of its cached keys, weighted in each channel by the softmax of the cached gates plus the bias.
// The row's own entries are read from the slot that it writes. It is for a layer that can have no
// state, and so no Compress.
struct PoolKeys {
  static constexpr std::string_view kName = "pool keys";
  auto inputs() const { return std::array{in_out}; }
  auto outputs() const { return std::array{in_out}; }
  Work work() const;

  int64_t pool() const { return bias.size / in_out.width; }

  Rows in_out;
  const CacheStream* keys = nullptr;
  const CacheStream* gates = nullptr;
  Vector bias;  // [pool][width]
};

// Scores each visible run of out.pool positions by the key at its last, as the sum over heads of
// head_weight * relu(query . key), and keeps the best.
struct Select {
  static constexpr std::string_view kName = "select";
  auto inputs() const { return std::array{queries, head_weights, step_keys}; }
  NoRows outputs() const { return {}; }
  Work work(const WorkContext& context) const;

  // The row of `step_keys` with the key of a run that `row` sees, if the cache does not have it.
  std::optional<int64_t> row_with_key(const Step& step, int64_t row, int64_t run) const;

  Rows queries;       // [heads * span * keys->width]
  Rows head_weights;  // [heads]
  const CacheStream* keys = nullptr;
  Selection out;
  int64_t span = 1;  // a key lies across so many of its run's last slots, as in Entries
  Rows step_keys;    // what WriteEntries was given, if the step may have a tree
};

// For each of out.heads queries, scores each run by the largest query . key in it, and keeps the
// best. `out` takes the row's own run.
struct SelectByBestKey {
  static constexpr std::string_view kName = "select by best key";
  std::string label() const { return "select"; }
  auto inputs() const { return std::array{queries}; }
  NoRows outputs() const { return {}; }
  Work work(const WorkContext& context) const;

  Rows queries;  // [out.heads * keys->width]
  const CacheStream* keys = nullptr;
  Selection out;
};

// For each row that ends a run of `ratio` positions, the mean of the run's values, weighted in each
// channel by the softmax of their gates plus the bias. Where values have two halves, the mean is
// over the run's second halves and the first halves of the run before, if any. Other rows get
// zeros, or with `last`, in a step without trees, the mean of their last whole run if they have
// one.
struct Compress {
  static constexpr std::string_view kName = "compress";
  auto inputs() const { return std::array{in}; }
  auto outputs() const { return std::array{out}; }
  Work work() const;

  int64_t halves() const { return in.width / (2 * out.width); }

  Rows in;        // the values, then the gates: each [halves()][out.width]
  Vector bias;    // [ratio][halves()][out.width]
  Window window;  // of `in`, with halves() * ratio - 1 rows
  int64_t ratio = 0;
  Rows out;
  Window last;  // optional: of `out`, with one row
};

// The rows that Entries::is_written_by() names write. Each has the entry of its last whole run.
struct WriteEntries {
  static constexpr std::string_view kName = "write entries";
  std::string label() const { return "cache write"; }
  auto inputs() const { return std::array{in}; }
  NoRows outputs() const { return {}; }
  Work work() const;

  Rows in;
  Entries entries;
};

// Attention in which every head sees the same rows, each both key and value: those of `keys` at the
// row's own position and the window.rows before it, and the entries of its whole runs, or of those
// that the selection has. A head's sink is one more score, whose value is zero. The step must have
// no tree.
struct WindowAttention {
  static constexpr std::string_view kName = "window attention";
  std::string label() const { return "attention"; }
  auto inputs() const { return std::array{queries, keys, last_entries}; }
  auto outputs() const { return std::array{out}; }
  Work work(const WorkContext& context) const;

  constexpr int64_t recent_rows(int32_t position) const {
    return std::min<int64_t>(position, window.rows) + 1;
  }
  constexpr int64_t seen_entries(int32_t position) const {
    return entries.stream != nullptr ? selection.seen(position) / entries.ratio : 0;
  }

  Rows queries;  // [heads * keys.width]
  Rows keys;
  Window window;        // of `keys`
  Entries entries;      // optional
  Selection selection;  // optional; its pool is the entries' ratio
  Vector sinks;         // [heads]
  float scale = 0;
  Rows out;           // [heads * keys.width]
  Rows last_entries;  // where entries have a delay: what WriteEntries was given
};

// Grouped-query attention.
struct Gqa {
  static constexpr std::string_view kName = "grouped-query attention";
  std::string label() const { return "attention"; }
  auto inputs() const { return std::array{queries}; }
  auto outputs() const { return std::array{out}; }
  Work work(const WorkContext& context) const;

  Rows queries;  // [heads * head_dim]
  GroupedAttention attention;
  Rows out;  // [heads * head_dim]
};

// Multi-head latent attention.
struct Mla {
  static constexpr std::string_view kName = "latent attention";
  auto inputs() const { return std::array{queries}; }
  auto outputs() const { return std::array{out}; }
  Work work(const WorkContext& context) const;

  Rows queries;  // [heads * (nope_dim + rope_dim)]
  LatentAttention attention;
  Rows out;  // [heads * value_dim]
};

// A causal convolution of each channel by itself, then SiLU. Inputs before the step come from the
// window, and are zero before the sequence's start.
struct Convolve {
  static constexpr std::string_view kName = "convolution";
  auto inputs() const { return std::array{in}; }
  auto outputs() const { return std::array{out}; }
  Work work() const;

  constexpr int64_t taps() const { return window.rows / dilation + 1; }

  Rows in;
  Vector weights;  // [taps()][width]; the last tap is for the row itself
  Window window;
  Rows out;
  int64_t dilation = 1;  // positions from one tap to the next
};

// Gives each state that the step saves its window of `in`. It follows the ops that read the window.
struct SaveWindow {
  static constexpr std::string_view kName = "save window";
  auto inputs() const { return std::array{in}; }
  NoRows outputs() const { return {}; }
  Work work(const WorkContext& context) const;

  Rows in;
  Window window;
};

// The gated delta rule, token by token. With q and k scaled to unit length, each head's state S,
// which is zero at the sequence's start, becomes D + k (sigmoid(beta) (v - D^T k))^T, where D is S
// decayed. The result is S^T q / sqrt(key_dim).
struct DeltaRule {
  static constexpr std::string_view kName = "delta rule";
  static constexpr float kLengthEpsilon = 1e-6F;  // added to the squared lengths
  auto inputs() const { return std::array{queries, keys, values, decays, betas}; }
  auto outputs() const { return std::array{out}; }
  Work work(const WorkContext& context) const;

  Rows queries;  // [key_heads * key_dim]
  Rows keys;     // likewise
  Rows values;   // [value_heads * value_dim]
  Rows decays;   // [value_heads], or with a bound, [value_heads * key_dim]
  Rows betas;    // [value_heads]
  DeltaHeads heads;
  Rows out;  // [value_heads * value_dim]
};

// Multiplies each value by the function of its gate, which may be the value itself.
struct Gate {
  static constexpr std::string_view kName = "gate";
  auto inputs() const { return std::array{in_out, gates}; }
  auto outputs() const { return std::array{in_out}; }
  Work work() const;

  Rows in_out;
  Rows gates;
  GateFunction function = GateFunction::kSigmoid;
};

// Hyper-connections: a weighted sum of the residual's n streams. `mixes` comes in as a projection
// of the streams, which this norms by their RMS, scales and shifts. It goes out as n weights for
// this sum (sigmoid, plus epsilon), n for SpreadStreams (twice the sigmoid), and [n][n] from each
// stream to each (softmax by rows, plus epsilon, then Sinkhorn's rounds). It may have only the
// first n. Without any, the sum is the mean.
struct MergeStreams {
  static constexpr std::string_view kName = "merge streams";
  auto inputs() const { return std::array{streams, mixes}; }
  auto outputs() const { return std::array{mixes, out}; }
  Work work() const;

  Rows streams;  // [n][out.width]
  Rows mixes;    // optional
  Vector scale;  // one for each of the three parts
  Vector base;
  HyperConnectionsConfig config;
  float norm_epsilon = 0;
  Rows out;
};

// Mixes the streams with each other and adds `update` to each, by the weights that MergeStreams
// left. With only n mixes, a stream just gains `update` times twice the sigmoid of its own. Without
// any, each becomes a copy of `update`. In every case, `update` becomes zero.
struct SpreadStreams {
  static constexpr std::string_view kName = "spread streams";
  auto inputs() const { return std::array{update, mixes, streams}; }
  auto outputs() const { return std::array{update, streams}; }
  Work work() const;

  Rows update;
  Rows mixes;    // optional
  Rows streams;  // [n][update.width]
};

// With s = key . query / sqrt(value.width) for each stream, gives it `value` times the sigmoid of
// sign(s) * sqrt(max(|s|, kLeastMatch)).
struct MatchStreams {
  static constexpr std::string_view kName = "match streams";
  static constexpr float kLeastMatch = 1e-6F;
  auto inputs() const { return std::array{keys, queries, value}; }
  auto outputs() const { return std::array{out}; }
  Work work() const;

  Rows keys;     // [n][value.width]
  Rows queries;  // likewise
  Rows value;
  Rows out;  // [n][value.width]
};

// Adds the result to `sum`.
struct FeedForward {
  static constexpr std::string_view kName = "feed-forward";
  auto inputs() const { return std::array{in, sum, gate}; }
  auto outputs() const { return std::array{sum}; }
  Work work() const;

  Rows in;
  GatedMlp mlp;
  Rows sum;
  Rows gate;  // optional, [1]: the result is multiplied by its sigmoid
};

// The gating of the logits gives the scores, and the scores plus the bias choose the experts. The
// weights are the chosen scores, without the bias.
struct Route {
  static constexpr std::string_view kName = "route";
  auto inputs() const { return std::array{logits}; }
  NoRows outputs() const { return {}; }
  Work work() const;

  Rows logits;  // [config.count]
  Vector bias;  // optional
  ExpertsConfig config;
  Routing out;
  const int32_t* by_token = nullptr;  // optional, [vocabulary][used]: the choice, in place of that
};

// A guess at the routing that a layer's StartExperts will have, for a back end that
// reads_experts_ahead(). It changes no result.
struct ExpectExperts {
  static constexpr std::string_view kName = "expect experts";
  static constexpr OpKind kKind = OpKind::kMarker;
  NoRows inputs() const { return {}; }
  NoRows outputs() const { return {}; }
  Work work() const { return {}; }

  int64_t rows = 0;
  GatedMlp experts;
  Routing routing;
};

// Routed experts start and join apart, so that other ops can overlap them. `in` and the routing
// must stay unchanged until the join.
struct StartExperts {
  static constexpr std::string_view kName = "start experts";
  static constexpr OpKind kKind = OpKind::kRoutedExperts;
  std::string label() const { return "experts: gate + up"; }
  auto inputs() const { return std::array{in}; }
  NoRows outputs() const { return {}; }
  Work work(const WorkContext& context) const;

  Rows in;
  GatedMlp experts;
  Routing routing;
};

// Adds the weighted results of the experts that were started last to `sum`. Where ranks hold whole
// experts, it may leave that to the AllReduce of `sum`, which must then come next.
struct JoinExperts {
  static constexpr std::string_view kName = "join experts";
  static constexpr OpKind kKind = OpKind::kRoutedExperts;
  std::string label() const { return "experts: down"; }
  auto inputs() const { return std::array{started.in, sum}; }
  auto outputs() const { return std::array{sum}; }
  Work work(const WorkContext& context) const;

  StartExperts started;
  Rows sum;
};

// From here to the AllReduce of `sum`, each rank adds its own part of a result to it, and reads
// nothing there. All must begin with the same bits. On one rank it does nothing.
struct BeginSum {
  static constexpr std::string_view kName = "begin sum";
  static constexpr OpKind kKind = OpKind::kMarker;
  NoRows inputs() const { return {}; }
  auto outputs() const { return std::array{sum}; }
  Work work() const { return {}; }

  Rows sum;
};

// Afterwards all ranks have the same bits: what they began with, plus every part. Without a
// BeginSum the rows are simply summed. They must be adjacent. On one rank it does nothing.
struct AllReduce {
  static constexpr std::string_view kName = "all-reduce";
  static constexpr OpKind kKind = OpKind::kAllReduce;
  auto inputs() const { return std::array{sum}; }
  auto outputs() const { return std::array{sum}; }
  Work work() const;

  Rows sum;
};

// Rank r has filled the columns from bounds[r] to bounds[r + 1]. Fills the others.
struct AllGather {
  static constexpr std::string_view kName = "all-gather";
  static constexpr OpKind kKind = OpKind::kAllGather;
  auto inputs() const { return std::array{rows}; }
  auto outputs() const { return std::array{rows}; }
  Work work() const;

  Rows rows;
  std::span<const int64_t> bounds;
};

// The next four are for a step whose rows the ranks share out. They are not for a deterministic
// back end. The two exchanges only start, so that other ops can overlap them, and cross the wire in
// turn. Until an exchange is joined, no other op may use its rows, and no other kind of collective
// may come.

// From here on, ops take a micro-batch as their step, or this rank's rows of it, as RowSplit says.
// At first they take the whole step.
struct UseRows {
  static constexpr std::string_view kName = "use rows";
  static constexpr OpKind kKind = OpKind::kMarker;
  NoRows inputs() const { return {}; }
  NoRows outputs() const { return {}; }
  Work work() const { return {}; }

  bool takes_all() const { return batch.count == 1 && !own; }
  Step taken_from(const Step& step, int rank, int ranks) const {
    return own ? part_of(step, batch, rank, ranks) : part_of(step, batch);
  }

  MicroBatch batch;
  bool own = false;
};

// Gives every rank the same bits of a micro-batch's rows, in order. `own` may overlap `all`.
struct AllGatherRows {
  static constexpr std::string_view kName = "all-gather rows";
  OpKind kind() const { return exact ? OpKind::kAllGather : OpKind::kHalfAllReduce; }
  auto inputs() const { return std::array{own}; }
  auto outputs() const { return std::array{all}; }
  Work work() const;

  MicroBatch batch;
  Rows own;
  Rows all;
  bool exact = false;  // otherwise they may be rounded to BF16
};

// Sums the ranks' `parts` of a micro-batch, and gives this rank its own rows of that, or adds them
// to what it has. `parts` becomes zero.
struct ReduceScatter {
  static constexpr std::string_view kName = "reduce-scatter";
  static constexpr OpKind kKind = OpKind::kHalfAllReduce;
  auto inputs() const { return std::array{parts, own}; }
  auto outputs() const { return std::array{parts, own}; }
  Work work() const;

  MicroBatch batch;
  Rows parts;
  Rows own;
  bool accumulate = false;
};

// Ends the exchanges that a micro-batch has started, if any: two at most, the wider first.
struct JoinExchanges {
  static constexpr std::string_view kName = "join exchanges";
  static constexpr OpKind kKind = OpKind::kMarker;
  NoRows inputs() const { return {}; }
  NoRows outputs() const { return {}; }
  Work work() const { return {}; }

  MicroBatch batch;
};

}  // namespace op

using Op =
    std::variant<op::Embed, op::EmbedNgrams, op::Add, op::GatherOutputs, op::RmsNorm, op::LayerNorm,
                 op::Linear, op::Rope, op::CacheWrite, op::PoolKeys, op::Select,
                 op::SelectByBestKey, op::Compress, op::WriteEntries, op::WindowAttention, op::Gqa,
                 op::Mla, op::Convolve, op::SaveWindow, op::DeltaRule, op::Gate, op::MergeStreams,
                 op::SpreadStreams, op::MatchStreams, op::FeedForward, op::Route, op::ExpectExperts,
                 op::StartExperts, op::JoinExperts, op::BeginSum, op::AllReduce, op::AllGather,
                 op::UseRows, op::AllGatherRows, op::ReduceScatter, op::JoinExchanges>;

std::string_view name_of(const Op& op);
std::string label_of(const Op& op);  // the same in every layer
OpKind kind_of(const Op& op);
Work work_of(const Op& op, const WorkContext& context);

// The micro-batch whose exchange the op starts, if it does.
std::optional<MicroBatch> exchange_started_by(const Op& op);

// Whether exactly these rows are one of the op's inputs.
bool reads(const Op& op, Rows rows);
void for_each_output(const Op& op, FunctionRef<void(Rows)> body);

constexpr bool is_collective(OpKind kind) {
  return kind == OpKind::kAllReduce || kind == OpKind::kAllGather || kind == OpKind::kHalfAllReduce;
}

// What a model is written against.
//
// On a deterministic back end, a row's result never depends on the other rows of its step or on the
// number of threads; on others, only its rounding may. A NaN may reach earlier rows of its own
// sequence, and no other row. Ties between scores go to the lower index.
class Ops {
 public:
  virtual ~Ops() = default;

  // `step` must stay unchanged until its results have been read.
  virtual void begin_step(const Step& step) = 0;

  // The op's results may not exist when this returns. Its spans need only last for the call.
  virtual void enqueue(const Op& op) = 0;

  // A Linear with one projection.
  void project(Rows in, const Projection& projection) { enqueue(op::Linear{in, {&projection, 1}}); }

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

  // Whether it gains by op::ExpectExperts. No other is given that op.
  virtual bool reads_experts_ahead() const { return false; }
};

}  // namespace tacit
