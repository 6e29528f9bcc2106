#include "backend/cuda/weight_store.h"

#include <algorithm>
#include <span>
#include <utility>

#include "backend/cpu/strip.h"
#include "base/error.h"
#include "checkpoint/blocks/codebooks.h"

namespace tacit::cuda {
namespace {

constexpr int64_t kWeightAlignment = 256;
constexpr int64_t kCodebookBytes = round_up(sizeof(Codebooks), kWeightAlignment);

// A table that is also multiplied by is kept in both forms, as only stored rows decode exactly.
bool needs_both_forms(const GpuMatrix& matrix) {
  return matrix.use == MatrixUse::kProductAndLookup && matrix.weights.form != Form::kStored;
}

// Of one matrix of the stack, with room to align it.
int64_t card_bytes_each(const GpuMatrix& matrix) {
  return round_up(matrix.weights.matrix_bytes, kWeightAlignment);
}

// With `count` matrices of the stack on the card.
int64_t card_bytes(const GpuMatrix& matrix, int64_t count) {
  return count * card_bytes_each(matrix) +
         round_up(needs_both_forms(matrix) ? matrix.rows.matrix_bytes : 0, kWeightAlignment) +
         round_up(std::ssize(matrix.tensor.scales) * int64_t{sizeof(float)}, kWeightAlignment);
}

// Each piece is let go once it is copied, or the file would push the host's weights out.
void read_once(const Tensor& tensor, int64_t first, int64_t count, std::byte* out) {
  tensor.advise_rows(first, count, PageAdvice::kPrefetch);
  tensor.read_rows(first, count, out);
  tensor.advise_rows(first, count, PageAdvice::kRelease);
}

}  // namespace

GpuMatrix& WeightStore::declare(const Tensor& tensor, MatrixUse use, bool float32) {
  return matrices_.emplace_back(tensor, use, float32);
}

int64_t WeightStore::bytes() const {
  int64_t bytes = kCodebookBytes;
  for (const GpuMatrix& matrix : matrices_) bytes += card_bytes(matrix, matrix.count);
  return bytes;
}

std::vector<MatrixSize> WeightStore::sizes() const {
  std::vector<MatrixSize> sizes;
  sizes.reserve(matrices_.size());
  for (const GpuMatrix& matrix : matrices_) {
    sizes.push_back({.use = matrix.use,
                     .count = matrix.count,
                     .card_bytes = card_bytes_each(matrix),
                     .ram_bytes = cpu::packed_bytes(matrix.type, matrix.outputs, matrix.inputs)});
  }
  return sizes;
}

int64_t WeightStore::embedding_width() const {
  int64_t widest = 0;
  for (const GpuMatrix& matrix : matrices_) {
    if (matrix.use == MatrixUse::kLookup || matrix.use == MatrixUse::kProductAndLookup) {
      widest = std::max(widest, matrix.inputs);
    }
  }
  return widest;
}

int64_t WeightStore::resident_stored_bytes() const {
  int64_t bytes = 0;
  for (const GpuMatrix& matrix : matrices_) bytes += matrix.resident * matrix.rows.matrix_bytes;
  return bytes;
}

void WeightStore::load(Stream& stream, Uploader& uploader, bool pins_tables,
                       FunctionRef<void(int64_t)> done) {
  const auto pinned_bytes_of = [&](const GpuMatrix& matrix) {
    return pins_tables && matrix.use == MatrixUse::kLookup ? card_bytes_each(matrix) : 0;
  };
  int64_t arena_bytes = kCodebookBytes;
  int64_t pinned_bytes = 0;
  for (const GpuMatrix& matrix : matrices_) {
    arena_bytes += card_bytes(matrix, matrix.resident) - pinned_bytes_of(matrix);
    pinned_bytes += pinned_bytes_of(matrix);
  }
  arena_ = Memory(arena_bytes);
  pinned_arena_ = Memory(pinned_bytes, Place::kPinned);
  std::byte* next = arena_.data();
  std::byte* next_pinned = pinned_arena_.data();
  const auto take = [&](int64_t bytes) {
    return std::exchange(next, next + round_up(bytes, kWeightAlignment));
  };
  const auto put = [&]<class T>(std::span<const T> values) -> const T* {
    if (values.empty()) return nullptr;
    const auto bytes = static_cast<int64_t>(values.size_bytes());
    std::byte* place = take(bytes);
    stream.copy(place, values.data(), bytes);
    return reinterpret_cast<const T*>(place);
  };

  const Codebooks* books = put(std::span(&codebooks(), 1));
  for (GpuMatrix& matrix : matrices_) {
    const auto read = [&](Range rows, std::byte* out) {
      read_once(matrix.tensor, rows.begin, rows.size(), out);
    };
    matrix.rows.books = matrix.weights.books = books;
    matrix.rows.factors = matrix.weights.factors =
        put(std::span<const float>(matrix.tensor.scales));
    const int64_t pinned = pinned_bytes_of(matrix);
    matrix.rows.data = matrix.weights.data =
        pinned > 0 ? std::exchange(next_pinned, next_pinned + pinned)
                   : take(matrix.resident * matrix.weights.matrix_bytes);
    uploader.upload(stream, matrix.weights, matrix.resident, read, done);
    if (needs_both_forms(matrix)) {
      matrix.rows.data = take(matrix.rows.matrix_bytes);
      uploader.upload(stream, matrix.rows, 1, read, [](int64_t /*bytes*/) {});
    }
  }
  stream.synchronize();
}

void WeightStore::replace(Stream& stream, Uploader& uploader, const Matrix& stack,
                          const Tensor& tensor, std::span<const int64_t> changed) {
  const auto own =
      std::ranges::find_if(matrices_, [&](const GpuMatrix& matrix) { return &matrix == &stack; });
  check(own != matrices_.end() && own->tensor.shape == tensor.shape && stack.type == tensor.type,
        "a stack is replaced by one like it");
  own->tensor = tensor;
  stream.copy(const_cast<float*>(own->weights.factors), tensor.scales.data(),
              std::ssize(tensor.scales) * int64_t{sizeof(float)});
  for (const int64_t index : changed) {
    if (index >= own->resident) continue;
    Weights one = own->weights;
    one.data += index * one.matrix_bytes;
    const auto read = [&](Range rows, std::byte* out) {
      read_once(tensor, index * stack.outputs + rows.begin, rows.size(), out);
    };
    uploader.upload(stream, one, 1, read, [](int64_t /*bytes*/) {});
  }
  stream.synchronize();
}

}  // namespace tacit::cuda
