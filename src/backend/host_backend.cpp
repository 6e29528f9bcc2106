#include "backend/host_backend.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backend/cpu/strip.h"
#include "backend/fp8.h"
#include "backend/ngrams.h"
#include "base/error.h"
#include "base/float16.h"

namespace tacit {

CacheFormat cache_format_for(const BackendOptions& options) {
  if (options.cache_type == CacheType::kFp8) return CacheFormat::kFp8;
  return options.precision == Precision::kFloat32 ? CacheFormat::kFloat32 : CacheFormat::kBf16;
}

HostMatrix::HostMatrix(Tensor stored, MatrixUse matrix_use)
    : tensor(std::move(stored)), use(matrix_use) {
  const Shape& shape = tensor.shape;
  check(shape.size() == 2 || shape.size() == 3, "a matrix has two or three dimensions");
  name = tensor.name;
  type = tensor.type;
  count = shape.size() == 3 ? shape[0] : 1;
  outputs = shape[shape.size() - 2];
  inputs = shape.back();
  row_bytes = stored_bytes(tensor.type, inputs);
}

void HostCacheStream::decode(int64_t slot, std::span<float> out) const {
  const std::byte* row = at(slot);
  if (format == CacheFormat::kFloat32) {
    std::memcpy(out.data(), row, out.size_bytes());
  } else if (format == CacheFormat::kBf16) {
    std::ranges::transform(std::span(reinterpret_cast<const uint16_t*>(row), out.size()),
                           out.begin(), bf16_to_float);
  } else {
    const float scale = fp8_row_scale(row, head_dim());
    std::ranges::transform(std::span(row, out.size()), out.begin(), [&](std::byte code) {
      return scale * e4m3_to_float(std::to_integer<uint8_t>(code));
    });
  }
}

HostBackend::HostBackend(const BackendOptions& options, CacheFormat cache_format)
    : Backend(options.parallelism, options.residency, options.dense_weights),
      team_(options.threads),
      cache_format_(cache_format),
      rounds_inputs_(options.precision == Precision::kAuto),
      sums_experts_exactly_(options.deterministic && parallelism().places_experts()),
      collectives_(*parallelism().group) {}

const Matrix* HostBackend::declare_matrix(const Tensor& tensor, MatrixUse use) {
  return keep(std::make_unique<HostMatrix>(tensor, use));
}

void HostBackend::replace_matrices(const Matrix& stack, const Tensor& tensor,
                                   std::span<const int64_t> /*changed*/) {
  const auto own = std::ranges::find(matrices_, &stack, &std::unique_ptr<HostMatrix>::get);
  check(own != matrices_.end() && (*own)->tensor.shape == tensor.shape && stack.type == tensor.type,
        "a stack is replaced by one like it");
  (*own)->tensor = tensor;
}

const Matrix* HostBackend::keep(std::unique_ptr<HostMatrix> matrix) {
  return matrices_.emplace_back(std::move(matrix)).get();
}

const CacheStream* HostBackend::declare_cache_stream(int64_t heads, int64_t head_dim) {
  return add_stream(heads, head_dim, cache_format_);
}

const CacheStream* HostBackend::declare_entry_stream(int64_t width) {
  if (cache_format_ != CacheFormat::kFp8) return add_stream(1, width, cache_format_);
  return add_stream(1, width, rounds_inputs_ ? CacheFormat::kBf16 : CacheFormat::kFloat32);
}

const CacheStream* HostBackend::add_stream(int64_t heads, int64_t head_dim, CacheFormat format) {
  HostCacheStream& stream = cache_streams_.emplace_back();
  stream.width = heads * head_dim;
  stream.heads = heads;
  stream.head_bytes =
      format == CacheFormat::kFp8 ? fp8_row_bytes(head_dim) : head_dim * value_bytes(format);
  stream.row_bytes = heads * stream.head_bytes;
  stream.format = format;
  return &stream;
}

Vector HostBackend::upload(std::span<const float> values) {
  auto* copy = allocate_array<float>(std::ssize(values));
  std::ranges::copy(values, copy);
  return {copy, std::ssize(values)};
}

std::byte* HostBackend::allocate(int64_t bytes) {
  return buffers_.emplace_back(bytes).data();
}

void HostBackend::write(std::span<const std::byte> bytes, std::byte* memory) {
  std::ranges::copy(bytes, memory);
}

int64_t HostBackend::weight_bytes() const {
  int64_t bytes = 0;
  for (const auto& matrix : matrices_) bytes += matrix->tensor.stored_size();
  return bytes;
}

// A card keeps a matrix in about its stored size.
std::vector<MatrixSize> HostBackend::matrix_sizes() const {
  std::vector<MatrixSize> sizes;
  sizes.reserve(matrices_.size());
  for (const auto& matrix : matrices_) {
    sizes.push_back(
        {.use = matrix->use,
         .count = matrix->count,
         .card_bytes = matrix->outputs * matrix->row_bytes,
         .ram_bytes = cpu::packed_bytes(matrix->type, matrix->outputs, matrix->inputs)});
  }
  return sizes;
}

int64_t HostBackend::cache_bytes_per_slot() const {
  int64_t bytes = 0;
  for (const HostCacheStream& stream : cache_streams_) bytes += stream.row_bytes;
  return bytes;
}

std::vector<const CacheStream*> HostBackend::cache_streams() const {
  std::vector<const CacheStream*> streams;
  streams.reserve(cache_streams_.size());
  for (const HostCacheStream& stream : cache_streams_) streams.push_back(&stream);
  return streams;
}

void HostBackend::load(int64_t cache_slots, const std::function<void(double)>& /*progress*/) {
  for (HostCacheStream& stream : cache_streams_) {
    stream.memory = Buffer(round_up(cache_slots, HostCacheStream::kSlabSlots) * stream.row_bytes);
    team_.interleave_memory({stream.memory.data(), static_cast<size_t>(stream.memory.size())});
  }
}

// Attention and the indexer work in blocks, so what they need depends on the threads, not the rows.
int64_t HostBackend::scratch_bytes(int threads) {
  constexpr int64_t kSharedScratch = 64 << 20;
  constexpr int64_t kThreadScratch = 8 << 20;
  return kSharedScratch + threads * kThreadScratch;
}

// Beside the activations, ops keep converted inputs: those of projections, of a dense MLP before
// and after its gate, and of the routed experts likewise. Ranks also keep exact sums and what they
// exchange.
int64_t HostBackend::working_bytes(int64_t rows) const {
  constexpr int64_t kMostExpertsUsed = 12;
  int64_t activations = 0;
  for (const Buffer& buffer : buffers_) activations += buffer.size();
  int64_t widest = 0;  // of a matrix's inputs, in bytes
  int64_t widest_gated = 0;
  int64_t hidden = 0;
  int64_t expert_stacks = 0;
  for (const auto& matrix : matrices_) {
    const bool takes_int8 = rounds_inputs_ && matrix->use != MatrixUse::kFloatProduct &&
                            block_layout(matrix->type).values > 1 &&
                            matrix->type != WeightType::kFP8;
    const int64_t bytes = matrix->inputs * (takes_int8 ? 3 : 8) / 2;
    widest = std::max(widest, rows_through(*matrix, rows) * bytes);
    if (matrix->use == MatrixUse::kExperts && ++expert_stacks % kStacksInExpertLayer == 0) {
      widest_gated = std::max(widest_gated, kMostExpertsUsed * bytes);
    }
    if (matrix->use == MatrixUse::kLookup || matrix->use == MatrixUse::kProductAndLookup) {
      hidden = std::max(hidden, matrix->inputs);
    }
  }
  const int64_t exchanged = parallelism().ranks() > 1 ? 2 * hidden * int64_t{sizeof(double)} : 0;
  return activations + 4 * widest + rows * (widest_gated + exchanged) + scratch_bytes(threads());
}

// The ranges may overlap, so the runs within slabs go in the order that reads a slot first.
void HostBackend::copy_slots(int64_t from, int64_t to, int64_t count) {
  constexpr int64_t kSlab = HostCacheStream::kSlabSlots;
  for (int64_t done = 0; done < count;) {
    const int64_t left = count - done;
    const int64_t run =
        to < from ? std::min({left, kSlab - (from + done) % kSlab, kSlab - (to + done) % kSlab})
                  : std::min({left, (from + left - 1) % kSlab + 1, (to + left - 1) % kSlab + 1});
    const int64_t offset = to < from ? done : left - run;
    for (const HostCacheStream& stream : cache_streams_) {
      for (int64_t head = 0; head < stream.heads; ++head) {
        std::memmove(stream.at(to + offset, head), stream.at(from + offset, head),
                     run * stream.head_bytes);
      }
    }
    done += run;
  }
}

// The disk cache stores slots in this order, so it is part of that format.
void HostBackend::for_each_exported_piece(int64_t first_slot, int64_t bytes,
                                          FunctionRef<void(int64_t, std::span<std::byte>)> body) {
  for (int64_t slot = first_slot, offset = 0; offset < bytes; ++slot) {
    for (const HostCacheStream& stream : cache_streams_) {
      for (int64_t head = 0; head < stream.heads; ++head, offset += stream.head_bytes) {
        body(offset, std::span(stream.at(slot, head), stream.head_bytes));
      }
    }
  }
}

void HostBackend::export_slots(int64_t first, std::span<std::byte> out) {
  for_each_exported_piece(first, std::ssize(out), [&](int64_t offset, std::span<std::byte> piece) {
    std::memcpy(&out[offset], piece.data(), piece.size());
  });
}

void HostBackend::import_slots(int64_t first, std::span<const std::byte> in) {
  for_each_exported_piece(first, std::ssize(in), [&](int64_t offset, std::span<std::byte> piece) {
    std::memcpy(piece.data(), &in[offset], piece.size());
  });
}

void HostBackend::begin_step(const Step& step) {
  team_.bind_caller();
  step_ = &step;
  part_.reset();
  longest_context_ = step.positions.empty() ? 0 : std::ranges::max(step.positions) + 1;
}

std::span<const std::byte> HostBackend::read(std::span<const std::byte> memory) {
  return memory;
}

bool HostBackend::context_may_exceed(int64_t positions) const {
  return longest_context_ > positions;
}

const float* HostBackend::earlier_row(Rows in, const Window& window, int64_t row,
                                      int64_t back) const {
  const int64_t position = step().positions[row] - back;
  if (position < 0) return nullptr;
  const int64_t sequence = step().sequence_of(row);
  if (position < step().positions[step().row_offsets[sequence]]) {
    return states().at(step().states[sequence], window.state) + position % window.rows * in.width;
  }
  if (step().ancestors_of(row) == 0) return in.row(row - back);
  for (; back > 0; --back) row = step().parent_of(row);
  return in.row(row);
}

void HostBackend::run(const op::EmbedNgrams& op) {
  const int64_t heads = std::ssize(op.hash.sizes);
  for (int64_t row = 0; row < op.out.count; ++row) {
    *op.tokens.row(row) = static_cast<float>(step().tokens[row]);
  }
  std::vector<int64_t> table_rows(op.out.count * heads);
  std::vector<TokenId> tokens(op.hash.multipliers.size());
  for (int64_t row = 0; row < op.out.count; ++row) {
    for (int64_t back = 0; back < std::ssize(tokens); ++back) {
      const float* token = earlier_row(op.tokens, op.window, row, back);
      tokens[back] = token != nullptr ? static_cast<TokenId>(*token) : op.hash.boundary;
    }
    hash_ngrams(op.hash, tokens.data(), &table_rows[row * heads]);
  }
  read_table_rows(team_, *op.table, table_rows, op.out);
}

void HostBackend::run(const op::SaveWindow& op) {
  for_each_row(op.in, [&](int64_t row) {
    if (step().saves[row] == kNoState) return;
    float* saved = states().at(step().saves[row], op.window.state);
    for (int64_t back = 0; back < op.window.rows; ++back) {
      const int64_t place = (step().positions[row] - back + op.window.rows) % op.window.rows;
      float* to = saved + place * op.in.width;
      const float* from = earlier_row(op.in, op.window, row, back);
      if (from == nullptr) {
        std::fill_n(to, op.in.width, 0.0F);
      } else if (from != to) {
        std::copy_n(from, op.in.width, to);
      }
    }
  });
}

void HostBackend::run(const op::JoinExperts& op) {
  finish_experts(op, exact_terms_for(op.sum));
}

void HostBackend::run(const op::UseRows& op) {
  part_.reset();
  if (!op.takes_all()) part_ = op.taken_from(*step_, parallelism().rank(), parallelism().ranks());
}

std::span<double> HostBackend::exact_terms_for(Rows sum) {
  return sums_experts_exactly_ ? collectives_.exact_terms(sum) : std::span<double>();
}

void HostBackend::for_each_row(Rows rows, FunctionRef<void(int64_t)> body) {
  constexpr int64_t kValuesWorthAThread = 8192;
  team_.for_ranges(
      rows.count,
      [&](Range range, int /*thread*/) {
        for (int64_t row = range.begin; row < range.end; ++row) body(row);
      },
      divide_up(kValuesWorthAThread, rows.width));
}

}  // namespace tacit
