#include "backend/self_test.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <functional>
#include <future>
#include <utility>

#include "backend/create.h"
#include "backend/draft_chains.h"
#include "base/error.h"
#include "base/random_bits.h"

namespace tacit {
namespace {

constexpr int64_t kHeadDim = 128;  // of linear attention
constexpr int64_t kChannels = 3 * kHeadDim;
constexpr int64_t kWidth = 256;
constexpr int32_t kRows = 80;
constexpr int32_t kDecodeRows = 2;
constexpr int32_t kPromptRows = 130;
constexpr int32_t kInt8Rows = 257;  // the fewest that a GPU rounds to int8
constexpr std::array kPages = {3, 0, 4, 1, 2};

// Each named result of the same seeded ops on a back end.
class Trial {
 public:
  explicit Trial(Backend& backend) : backend_(backend) {
    using enum WeightType;
    std::vector<const Matrix*> products;
    for (const WeightType type :
         {kQ4_K,   kQ5_K,  kQ6_K,    kQ8_0,  kFP8,    kNVFP4,  kBF16,  kQ4_1,
          kQ4_0,   kINT4,  kMXFP4,   kQ2_K,  kQ3_K,   kIQ1_S,  kIQ1_M, kIQ2_XXS,
          kIQ2_XS, kIQ2_S, kIQ3_XXS, kIQ3_S, kIQ4_NL, kIQ4_XS, kUINT4, kUINT4_128}) {
      products.push_back(matrix(type, {16, kWidth}));
    }
    std::vector<const Matrix*> int8_products;
    for (const WeightType type : {kQ8_0, kQ4_K, kQ5_K, kINT4, kMXFP4, kIQ4_NL, kIQ4_XS}) {
      int8_products.push_back(*std::ranges::find(products, type, &Matrix::type));
    }
    const Matrix* router = matrix(kQ8_0, {16, kWidth}, MatrixUse::kFloatProduct);
    const GatedMlp experts = mlp(kQ4_K, {3, kWidth, kWidth}, MatrixUse::kExperts);
    const GatedMlp low_bit_experts = mlp(kIQ3_XXS, {3, kWidth, kWidth}, MatrixUse::kExperts);
    const GatedMlp shared = mlp(kQ4_K, {kWidth, kWidth}, MatrixUse::kProduct);
    const Matrix* query_up = matrix(kQ8_0, {kWidth, kWidth});
    const LatentAttention attention{backend.declare_cache_stream(1, 96),
                                    matrix(WeightType::kQ8_0, {4, 64, 32}),
                                    matrix(WeightType::kQ8_0, {4, 32, 64}), 1e-3F};
    const CacheStream& keys = *backend.declare_cache_stream(1, 32);
    const CacheStream& gates = *backend.declare_cache_stream(1, keys.width);
    const Window window{backend.declare_state(3 * kChannels), 3};
    const StateTensor state = backend.declare_state(kHeadDim * kHeadDim);
    backend.reserve_states(1);
    backend.load(kRows, {});

    Step prompt;
    prompt.add_sequence(kPages, std::vector<TokenId>(kRows), 0);
    backend.begin_step(prompt);
    backend.enqueue(op::CacheWrite{rows(kRows, attention.latents->width), attention.latents});

    std::vector<Call> decode;
    decode.reserve(products.size() + 5);
    for (const Matrix* weights : products) decode.push_back(product(weights, kDecodeRows));
    decode.push_back(product(router, kDecodeRows));
    decode.push_back(norm(kDecodeRows));
    decode.push_back(layer(experts, shared, kDecodeRows));
    decode.push_back(layer(low_bit_experts, shared, kDecodeRows));
    decode.push_back(latent_layer(query_up, attention, kDecodeRows));
    run_as_steps(decode);

    backend.begin_step(prompt);
    std::vector prefill{layer(experts, shared, 20), product(products.back(), 16),
                        product(router, kPromptRows)};
    for (const Matrix* weights : products) prefill.push_back(product(weights, kPromptRows));
    for (const Matrix* weights : int8_products) {
      prefill.push_back(product(weights, kInt8Rows));
      prefill.back().name += " under --int8-prefill";
    }
    for (const Call& call : prefill) {
      call.enqueue(call.out.count);
      keep(call.name, call.out);
    }
    run_attention(attention, keys);
    run_pooling(keys, gates);
    run_best_runs(keys, gates);
    run_window_attention(window);
    run_hyper_connections();
    run_linear_attention(window, state, {});
    run_linear_attention(window, state, -5);
  }

  std::vector<std::pair<std::string, std::vector<float>>> results;

 private:
  // Ops on memory that is ready, which can be given the first so many of their rows.
  struct Call {
    std::string name;
    Rows out;
    std::function<void(int64_t rows)> enqueue;
  };

  // With one bit of every byte clear, no scale of any type is large, infinite or NaN.
  const Matrix* matrix(WeightType type, const Shape& shape, MatrixUse use = MatrixUse::kProduct) {
    Tensor tensor{.name = "self-test", .type = type, .shape = shape};
    std::vector<std::byte>& bytes = stored_.emplace_back(tensor.stored_size());
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(mix_bits(++draws_) & 0x9f);
    tensor.data = bytes;
    return backend_.declare_matrix(tensor, use);
  }

  GatedMlp mlp(WeightType type, const Shape& shape, MatrixUse use) {
    return {matrix(type, shape, use), matrix(type, shape, use), matrix(type, shape, use)};
  }

  // Small whole numbers, which every cache holds exactly, so that all back ends choose alike.
  Rows rows(int64_t count, int64_t width) {
    std::vector<float> values(count * width);
    for (float& value : values) value = static_cast<float>(mix_bits(++draws_) % 7) - 3;
    const Rows made = backend_.allocate_rows(count, width);
    backend_.write(std::as_bytes(std::span(values)), reinterpret_cast<std::byte*>(made.data));
    return made;
  }

  void keep(std::string name, Rows out) {
    const std::span values = backend_.read_array(out.data, out.count * out.width);
    results.emplace_back(std::move(name), std::vector(values.begin(), values.end()));
  }

  Call product(const Matrix* weights, int64_t most) {
    const Rows in = rows(most, kWidth);
    const Rows out = rows(most, weights->outputs);
    return {std::string(block_layout(weights->type).name) + " product", out,
            [=, this](int64_t count) {
              backend_.project(in.first(count), {weights, out.first(count)});
            }};
  }

  Call norm(int64_t most) {
    const Rows in = rows(most, 2 * kWidth);
    const Rows out = rows(most, in.width);
    const Vector weight{rows(1, in.width).data, in.width};
    return {"norm", out, [=, this](int64_t count) {
              backend_.enqueue(op::RmsNorm{in.first(count), weight, 1e-5F, out.first(count)});
            }};
  }

  Call layer(const GatedMlp& experts, const GatedMlp& shared, int64_t most) {
    const Routing routing{backend_.allocate_array<int32_t>(2 * most),
                          backend_.allocate_array<float>(2 * most), 2};
    const Rows in = rows(most, kWidth);
    const Rows logits = rows(most, 3);
    const Rows sum = rows(most, kWidth);
    return {
        "experts", sum, [=, this](int64_t count) {
          backend_.enqueue(op::Route{logits.first(count), {}, {.count = 3, .used = 2}, routing});
          const op::StartExperts started{in.first(count), experts, routing};
          backend_.enqueue(started);
          backend_.enqueue(op::FeedForward{started.in, shared, sum.first(count)});
          backend_.enqueue(op::JoinExperts{started, sum.first(count)});
        }};
  }

  // From the query's latent to the values, in which a GPU fuses the small ops into the products.
  Call latent_layer(const Matrix* query_up, LatentAttention attention, int64_t most) {
    const Rows query_latent = rows(most, kWidth);
    const Rows queries = rows(most, kWidth);
    const Rows latent = rows(most, attention.latents->width);
    const Rows out = rows(most, 128);
    const Vector weight = vector(kWidth);
    const Rotation rotation{backend_.upload(std::vector(16, 0.02F)), RopeStyle::kPairs, 64, 32};
    attention.scale = 0.02F;
    return {"latent attention", out, [=, this](int64_t count) {
              const Rows in = query_latent.first(count);
              backend_.enqueue(op::RmsNorm{in, weight, 1e-5F, in});
              backend_.project(in, {query_up, queries.first(count)});
              backend_.enqueue(op::Rope{queries.first(count), rotation});
              backend_.enqueue(op::CacheWrite{latent.first(count), attention.latents});
              backend_.enqueue(op::Mla{queries.first(count), attention, out.first(count)});
            }};
  }

  // As decode steps, which a GPU replays from CUDA graphs. A single row has kernels of its own.
  void run_as_steps(std::span<const Call> calls) {
    const auto pass = [&](StepShape shape) {
      for (const Call& call : calls) call.enqueue(shape.rows);
    };
    backend_.warm_up({kDecodeRows, kDecodeRows}, pass);
    for (const int32_t count : {kDecodeRows, 1}) {
      Step step;
      step.add_sequence(kPages, std::vector<TokenId>(count), kRows - kDecodeRows);
      for (int32_t row = 0; row < count; ++row) step.output_rows.push_back(row);
      backend_.run_step(step, pass);
      for (const Call& call : calls) keep(call.name, call.out.first(count));
    }
  }

  void run_attention(LatentAttention attention, const CacheStream& keys) {
    constexpr int64_t kTopK = 70;
    backend_.enqueue(op::CacheWrite{rows(kRows, keys.width), &keys});
    attention.selection = {backend_.allocate_array<int32_t>(kRows * kTopK), kTopK};
    const Rows index_queries = rows(kRows, 2 * keys.width);
    backend_.enqueue(op::Select{index_queries, rows(kRows, 2), &keys, attention.selection});
    const Rows out = rows(kRows, 128);
    backend_.enqueue(op::Mla{rows(kRows, 256), attention, out});
    keep("attention", out);
  }

  Vector vector(int64_t size) { return {rows(1, size).data, size}; }

  void run_pooling(const CacheStream& keys, const CacheStream& gates) {
    Step step;
    step.add_sequence(std::array{2}, std::vector<TokenId>(kPageSlots), 0);
    const Rows out = rows(kPageSlots, keys.width);
    backend_.begin_step(step);
    backend_.enqueue(op::CacheWrite{out, &keys});
    backend_.enqueue(op::CacheWrite{rows(kPageSlots, gates.width), &gates});
    backend_.enqueue(op::PoolKeys{out, &keys, &gates, vector(4 * keys.width)});
    keep("pooled keys", out);
  }

  // Over the page that run_pooling() has written.
  void run_best_runs(const CacheStream& keys, const CacheStream& values) {
    Step step;
    step.add_sequence(std::array{2}, std::vector<TokenId>(kPageSlots), 0);
    backend_.begin_step(step);
    Selection selection{.top_k = 4, .pool = 2, .takes_own_run = true};
    selection.slots = backend_.allocate_array<int32_t>(kPageSlots * selection.stride());
    const Rows out = rows(kPageSlots, keys.width);
    backend_.enqueue(op::SelectByBestKey{rows(kPageSlots, keys.width), &keys, selection});
    backend_.enqueue(
        op::Gqa{rows(kPageSlots, keys.width), {&keys, &values, 0.05F, selection}, out});
    keep("sparse attention", out);
  }

  // The second step reads the window that the first has saved.
  void run_window_attention(Window window) {
    constexpr int32_t kTokens = 4;
    for (const int32_t position : {0, kTokens}) {
      Step step;
      step.add_sequence(std::array{0}, std::vector<TokenId>(kTokens), position);
      const Rows keys = rows(kTokens, kChannels);
      const Rows out = rows(kTokens, 2 * kChannels);
      backend_.begin_step(step);
      backend_.enqueue(op::WindowAttention{
          rows(kTokens, out.width), keys, window, {}, {}, vector(2), 0.01F, out});
      backend_.enqueue(op::SaveWindow{keys, window});
      keep("window attention", out);
    }
  }

  void run_hyper_connections() {
    const HyperConnectionsConfig config{4, 20, 1e-6F};
    const Rows streams = rows(2, config.streams * kWidth);
    const Rows mixes = rows(2, config.mixes());
    const Rows merged = rows(2, kWidth);
    backend_.enqueue(
        op::MergeStreams{streams, mixes, vector(3), vector(config.mixes()), config, 1e-5F, merged});
    backend_.enqueue(op::SpreadStreams{merged, mixes, streams});
    keep("hyper-connections", streams);
  }

  // One head, over a prompt and then over a batch of tokens that each go on from its state.
  void run_linear_attention(Window window, StateTensor state, std::optional<float> decay_bound) {
    constexpr int32_t kTokens = 32;
    const int64_t decays = decay_bound ? kHeadDim : 1;
    const DeltaHeads heads{.key_heads = 1,
                           .value_heads = 1,
                           .key_dim = kHeadDim,
                           .value_dim = kHeadDim,
                           .rates = backend_.upload(std::array{-0.5F}),
                           .decay_bias = vector(decays),
                           .decay_bound = decay_bound,
                           .state = state};
    for (const int32_t position : {0, kTokens}) {
      const Rows in = rows(kTokens, kChannels);
      const Rows mixed = rows(kTokens, kChannels);
      const Rows out = rows(kTokens, kHeadDim);
      const op::DeltaRule rule{mixed.columns(0, kHeadDim),
                               mixed.columns(kHeadDim, kHeadDim),
                               mixed.columns(2 * kHeadDim, kHeadDim),
                               rows(kTokens, decays),
                               rows(kTokens, 1),
                               heads,
                               out};
      Step step;
      while (step.rows() < kTokens) {
        step.add_sequence(std::array{0, 1, 2}, std::vector<TokenId>(position == 0 ? kTokens : 1),
                          position);
        if (position > 0) step.saves.back() = kNoState;
      }
      backend_.begin_step(step);
      backend_.enqueue(op::Convolve{in, vector((window.rows + 1) * kChannels), window, mixed});
      backend_.enqueue(op::SaveWindow{in, window});
      backend_.enqueue(rule);
      backend_.enqueue(op::Gate{out, rows(kTokens, kHeadDim), GateFunction::kSilu});
      keep("linear attention", out);
    }
  }

  Backend& backend_;
  uint64_t draws_ = 0;
  std::deque<std::vector<std::byte>> stored_;
};

// Two overlapping steps on fixed logits, in which every draft is token 1. The second root must be
// the first token that is sampled in place of a draft.
void test_chains(Backend& backend, DraftChains& chains) {
  constexpr std::array<TokenId, 4> kSampled = {1, 1, 2, 1};
  constexpr int32_t kDrafts = kSampled.size() - 1;
  const Rows logits = backend.allocate_rows(kSampled.size(), 4);
  std::vector<float> values(logits.count * logits.width);
  for (int64_t row = 0; row < logits.count; ++row) values[row * logits.width + kSampled[row]] = 1;
  backend.write(std::as_bytes(std::span(values)), reinterpret_cast<std::byte*>(logits.data));
  chains.record(std::array{kDrafts}, logits.count,
                {.guess = [&](int64_t rows, bool /*first*/) { return logits.first(rows); },
                 .verify = [&](int64_t rows) { return logits.first(rows); },
                 .follow = [](int64_t /*rows*/) {}});
  for (const TokenId root : {3, drawn_token(0)}) {
    Step roots;
    roots.add_sequence(std::array{0}, {&root, 1}, 1);
    chains.start(roots, {kDrafts, {{.end = kPageSlots}}});
  }
  for (const TokenId root : {3, 2}) {
    const auto [verified, sampled] = chains.finish();
    if (!std::ranges::equal(verified, std::array{root, 1, 1, 1}) ||
        !std::ranges::equal(sampled, kSampled)) {
      fail("the self-test failed on the {}: it accepted the wrong drafts", backend.description());
    }
  }
}

}  // namespace

void self_test(Backend& unused) {
  constexpr double kMostError = 0.02;  // BF16's rounding gives about a quarter of this
  const Trial got(unused);
  // A host back end ties the thread that runs it to some cores for good.
  const Trial expected =
      std::async(std::launch::async, [] {
        return Trial(
            *create_backend({.precision = Precision::kFloat32, .threads = 1, .isa = "reference"}));
      }).get();
  for (size_t index = 0; index < got.results.size(); ++index) {
    const auto& [name, values] = expected.results[index];
    double signal = 0;
    double noise = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      signal += std::pow(values[i], 2.0);
      noise += std::pow(got.results[index].second[i] - values[i], 2.0);
    }
    const double error = std::sqrt(noise / signal);
    if (std::isnan(error) || error > kMostError) {
      fail("the self-test failed on the {}: its {} strayed from the reference by {:.1f}%",
           unused.description(), name, 100 * error);
    }
  }
  if (DraftChains* chains = unused.draft_chains()) test_chains(unused, *chains);
}

}  // namespace tacit
