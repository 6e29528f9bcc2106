// Kernels that work along one row of activations: what comes before and after a product.

#include "backend/cpu/kernels/entry_points.h"
#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/kernels/row_ends.h"
#include "backend/cpu/kernels/tiling.h"

namespace tacit::cpu::TACIT_ISA {
namespace {

constexpr int64_t kRunVectors = kRunValues / kLanes;
static_assert(kRunValues == kStripRows, "the sums of a strip make one run of the next input");

constexpr int64_t kLineValues = kCacheLine / sizeof(float);

using Run = F32[kRunVectors];

TACIT_INLINE Halves narrow_to_bf16(F32 values) {
  return low_halves(round_to_bf16(values) >> 16);
}

// Those of `first`, and then those of `second`.
template <size_t... kHalf>
TACIT_INLINE U16 upper_halves(F32 first, F32 second, std::index_sequence<kHalf...> /*halves*/) {
  return __builtin_shufflevector((U16)first, (U16)second, (2 * kHalf + 1)...);
}

TACIT_INLINE void quantise_run(const Run& values, Int8Run& out) {
  // Magnitudes order as their bits do, and a NaN comes out on top and spreads to the scale.
  I32 magnitudes{};
  TACIT_UNROLL
  for (const F32 vector : values) magnitudes = larger(magnitudes, (I32)vector & 0x7fffffff);
  const auto largest = (F32)fold_lanes(magnitudes, [](I32 a, I32 b) { return larger(a, b); });
  const float scale = largest[0] / 127;
  const float inverse = largest[0] > 1e-30F ? 127 / largest[0] : 0;

  I32 half_sums[2] = {};
  TACIT_UNROLL
  for (int64_t v = 0; v < kRunVectors; ++v) {
    const F32 shifted = multiply_add(values[v], splat(inverse), splat(kRounder));
    const I32 codes = (I32)((U32)shifted << 24) >> 24;
    store_low_bytes(out.codes + v * kLanes, codes);
    half_sums[2 * v / kRunVectors] += codes;
  }
  // Both sums fit 16 bits, so they share one pass across the lanes.
  const int32_t both = sum_lanes(half_sums[0] * 65536 + half_sums[0] + half_sums[1]);
  const int32_t sum = static_cast<int16_t>(both);
  out.scale = scale;
  out.sum = scale * static_cast<float>(sum);
  out.bias = -128 * sum;
  out.first_half_bias = -128 * ((both - sum) >> 16);
}

TACIT_INLINE void write_run(const Run& values, InputForm form, std::byte* out) {
  if (form == InputForm::kInt8) return quantise_run(values, *reinterpret_cast<Int8Run*>(out));
  TACIT_UNROLL
  for (int64_t v = 0; v < kRunVectors; ++v) {
    if (form == InputForm::kBf16) {
      store(out + v * kVectorBytes / 2, narrow_to_bf16(values[v]));
    } else {
      store(out + v * kVectorBytes, values[v]);
    }
  }
}

// With a constant width, no load or store has a second case. The rows lie far apart, so the next
// strip's part of each is fetched now.
TACIT_INLINE void store_sums_of(int64_t width, const StripSums* sums, int64_t count,
                                const SumsTarget& target) {
  const auto [out, stride, unused, accumulate, bias, rows, factors] = target;
  for (int64_t input = 0; input < count; ++input) {
    float* row = out + (rows != nullptr ? rows[input] : input) * stride;
    TACIT_UNROLL
    for (int64_t i = 0; i < kStripRows; i += kLanes) {
      if (i >= width) break;
      if (i % kLineValues == 0) __builtin_prefetch(row + kStripRows + i, 0, kSecondLevel);
      F32 values = load<F32>(sums[input].values + i);
      if (factors != nullptr) values *= factors[input];
      if (bias != nullptr) values += load_up_to(bias + i, width - i);
      if (accumulate) values += load_up_to(row + i, width - i);
      store_up_to(row + i, values, width - i);
    }
  }
}

// Writes one run of codes, times a 256th of `factor`.
template <InputForm kForm>
TACIT_INLINE void widen_fp8_run(const std::byte* codes, float factor, std::byte* out) {
  Run run;
  TACIT_UNROLL
  for (int64_t v = 0; v < kRunVectors; ++v) {
    // With its exponent's top bit clear, this F16 is the code's value over 256, subnormals too.
    run[v] = f16_to_float(load_signed_bytes(codes + v * kLanes) << 7 & 0xbfff) * factor;
  }
  if constexpr (kForm == InputForm::kFloat) {
    write_run(run, kForm, out);
  } else {
    constexpr auto kEveryHalf = std::make_index_sequence<2 * kLanes>();
    TACIT_UNROLL
    for (int64_t v = 0; v < kRunVectors; v += 2) {
      store(out + v * kVectorBytes / 2, upper_halves(run[v], run[v + 1], kEveryHalf));
    }
  }
}

template <InputForm kForm>
void widen_fp8_to(const std::byte** rows, int64_t count, int64_t width, std::byte* out) {
  constexpr int64_t kBytes = kRunBytes[static_cast<int>(kForm)];
  const int64_t rows_ahead = (kStreamAheadBytes + width - 1) / width;
  for (int64_t row = 0; row < smaller(rows_ahead, count); ++row) __builtin_prefetch(rows[row]);
  for (int64_t row = 0; row < count; ++row) {
    const std::byte* codes = rows[row];
    const std::byte* ahead = rows[smaller(row + rows_ahead, count - 1)];
    const float factor = 256 * load<float>(codes + width);
    rows[row] = out;
    int64_t i = 0;
    for (; i + kRunValues <= width; i += kRunValues, out += kBytes) {
      __builtin_prefetch(ahead + i);
      widen_fp8_run<kForm>(codes + i, factor, out);
    }
    if (i == width) continue;
    std::byte last[kRunValues] = {};
    std::memcpy(last, codes + i, width - i);
    widen_fp8_run<kForm>(last, factor, out);
    out += kBytes;
  }
}

}  // namespace

void prepare_input(const float* values, int64_t count, InputForm form, std::byte* out) {
  for (int64_t first = 0; first < count; first += kRunValues) {
    Run run;
    TACIT_UNROLL
    for (int64_t v = 0; v < kRunVectors; ++v) {
      run[v] = load_up_to(values + first + v * kLanes, count - first - v * kLanes);
    }
    write_run(run, form, out);
    out += kRunBytes[static_cast<int>(form)];
  }
}

void gate_sums(const StripSums* gate, const StripSums* up, int64_t count, SwiGlu activation,
               InputForm form, std::byte* out, int64_t stride) {
  constexpr int64_t kBatch = 16;  // two short loops overlap more of their inputs than one long one
  const auto [limit, alpha, up_bias] = activation;
  for (int64_t first = 0; first < count; first += kBatch) {
    const int64_t size = smaller(kBatch, count - first);
    Run runs[kBatch];
    for (int64_t i = 0; i < size; ++i) {
      __builtin_prefetch(out + (first + i) * stride + kRunBytes[static_cast<int>(form)] - 1);
      TACIT_UNROLL
      for (int64_t v = 0; v < kRunVectors; ++v) {
        const F32 x = smaller(splat(limit), load<F32>(gate[first + i].values + v * kLanes));
        const F32 y = smaller(splat(limit), load<F32>(up[first + i].values + v * kLanes));
        runs[i][v] = x / (1 + exponential(-alpha * x)) * (larger(splat(-limit), y) + up_bias);
      }
    }
    for (int64_t i = 0; i < size; ++i) write_run(runs[i], form, out + (first + i) * stride);
  }
}

void store_sums(const StripSums* sums, int64_t count, const SumsTarget& target) {
  if (target.width == kStripRows) return store_sums_of(kStripRows, sums, count, target);
  store_sums_of(target.width, sums, count, target);
}

void to_bf16(const float* values, int64_t count, std::byte* out) {
  for (int64_t i = 0; i < count; i += kLanes) {
    store_up_to(out + 2 * i, narrow_to_bf16(load_up_to(values + i, count - i)), count - i);
  }
}

void widen_fp8(const std::byte** rows, int64_t count, int64_t width, InputForm form,
               std::byte* out) {
  if (form == InputForm::kBf16) return widen_fp8_to<InputForm::kBf16>(rows, count, width, out);
  widen_fp8_to<InputForm::kFloat>(rows, count, width, out);
}

void scale_row(const float* values, int64_t count, float factor, float* out) {
  for (int64_t i = 0; i < count; i += kLanes) {
    store_up_to(out + i, load_up_to(values + i, count - i) * factor, count - i);
  }
}

float sum_squares(const float* values, int64_t count) {
  F32 squares{};
  for (int64_t i = 0; i < count; i += kLanes) {
    const F32 vector = load_up_to(values + i, count - i);
    squares = multiply_add(vector, vector, squares);
  }
  return sum_lanes(squares);
}

void rms_norm(const float* in, const float* weight, int64_t count, float epsilon, float* out) {
  const float scale =
      1 / __builtin_sqrtf(sum_squares(in, count) / static_cast<float>(count) + epsilon);
  for (int64_t i = 0; i < count; i += kLanes) {
    const F32 values = load_up_to(in + i, count - i) * scale * load_up_to(weight + i, count - i);
    store_up_to(out + i, values, count - i);
  }
}

void gate_row(const float* gates, int64_t count, bool silu, float* in_out) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const F32 gate = load_up_to(gates + i, count - i);
    const F32 factor = (silu ? gate : splat(1)) / (1 + exponential(-gate));
    store_up_to(in_out + i, load_up_to(in_out + i, count - i) * factor, count - i);
  }
}

void mix_rows(const float* const* in, int64_t inputs, const float* weights, float* const* out,
              int64_t outputs, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    F32 values[kMaxMixedRows] = {};
    TACIT_UNROLL
    for (int64_t from = 0; from < kMaxMixedRows; ++from) {
      if (from < inputs) values[from] = load_up_to(in[from] + i, count - i);
    }
    for (int64_t to = 0; to < outputs; ++to) {
      F32 sum{};
      TACIT_UNROLL
      for (int64_t from = 0; from < kMaxMixedRows; ++from) {
        if (from < inputs)
          sum = multiply_add(values[from], splat(weights[from * outputs + to]), sum);
      }
      store_up_to(out[to] + i, sum, count - i);
    }
  }
}

}  // namespace tacit::cpu::TACIT_ISA
