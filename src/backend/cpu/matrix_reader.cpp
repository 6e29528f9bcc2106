#include "backend/cpu/matrix_reader.h"

#include <algorithm>
#include <system_error>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/files.h"

namespace tacit::cpu {
namespace {

// Together they keep a fast disk's queue full. Larger pieces would cost the processor less, but a
// wrong guess that is in flight would delay the right ones for longer.
constexpr int kReadingThreads = 8;
constexpr int64_t kReadBytes = 1 << 20;

constexpr int64_t kDiskBlock = MappedFile::kDiskBlock;

int64_t past_block_start(const std::byte* address) {
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(address) % kDiskBlock);
}

int64_t bytes_of(WantedRows matrix) {
  return matrix.count * matrix.tensor->row_bytes();
}

}  // namespace

MatrixReader::MatrixReader(int64_t buffers, int64_t most_matrix_bytes) : transfers_(buffers) {
  const int64_t stride = round_up(most_matrix_bytes, kDiskBlock) + kDiskBlock;
  memory_ = Buffer(buffers * stride + kDiskBlock);
  std::byte* next = memory_.data() + kDiskBlock - past_block_start(memory_.data());
  for (Transfer& transfer : transfers_) transfer.buffer = std::exchange(next, next + stride);
  try {
    while (threads_.size() < kReadingThreads) threads_.emplace_back([this] { serve(); });
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start the threads that read experts: {}", error.what());
  }
}

MatrixReader::~MatrixReader() {
  stop();
}

void MatrixReader::stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  has_work_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

// A matrix far down the list must not keep its buffer, or those before it might never get one.
void MatrixReader::want(std::span<const WantedRows> matrices) {
  const std::scoped_lock lock(mutex_);
  const std::span start = matrices.first(std::min(matrices.size(), transfers_.size()));
  for (Transfer& transfer : transfers_) {
    transfer.rank = std::ranges::find(start, transfer.matrix) - start.begin();
    if (transfer.rank == std::ssize(start) || transfer.failure) transfer.matrix = {};
  }
  waiting_.clear();
  for (int64_t rank = 0; rank < std::ssize(matrices); ++rank) {
    if (find(matrices[rank]) == nullptr) waiting_.emplace_back(matrices[rank], rank);
  }
  start_transfers();
}

void MatrixReader::settle() {
  want({});
  std::unique_lock lock(mutex_);
  transfer_ended_.wait(lock, [&] { return std::ranges::none_of(transfers_, &Transfer::is_busy); });
}

const MatrixReader::Transfer* MatrixReader::find(WantedRows matrix) const {
  const auto found = std::ranges::find(transfers_, matrix, &Transfer::matrix);
  return found != transfers_.end() ? &*found : nullptr;
}

bool MatrixReader::has_arrived(WantedRows matrix) const {
  const std::scoped_lock lock(mutex_);
  const Transfer* transfer = find(matrix);
  return transfer != nullptr && transfer->landed == transfer->pieces;
}

const std::byte* MatrixReader::wait_for(WantedRows matrix) {
  std::unique_lock lock(mutex_);
  const Transfer* transfer = nullptr;
  transfer_ended_.wait(lock, [&] {
    transfer = find(matrix);
    return transfer != nullptr && transfer->landed == transfer->pieces;
  });
  if (transfer->failure) std::rethrow_exception(transfer->failure);
  return transfer->rows;
}

void MatrixReader::release(WantedRows matrix) {
  const std::scoped_lock lock(mutex_);
  for (Transfer& transfer : transfers_) {
    if (transfer.matrix == matrix) transfer.matrix = {};
  }
  start_transfers();
}

// A mapping starts at a block, so an address in it tells how far into a block of the file it is.
void MatrixReader::start_transfers() {
  for (Transfer& transfer : transfers_) {
    if (waiting_.empty()) return;
    if (transfer.matrix.tensor != nullptr || transfer.is_busy()) continue;
    const auto [matrix, rank] = waiting_.front();
    waiting_.pop_front();
    const RowsInPlace stored = matrix.tensor->find_rows(matrix.first, matrix.count);
    const int64_t skipped = stored.file != nullptr ? past_block_start(stored.data) : 0;
    transfer = {.buffer = transfer.buffer,
                .matrix = matrix,
                .rank = rank,
                .stored = stored,
                .rows = transfer.buffer + skipped,
                .pieces = divide_up(skipped + bytes_of(matrix), kReadBytes)};
    has_work_.notify_all();
  }
}

MatrixReader::Transfer* MatrixReader::next_to_issue() {
  Transfer* next = nullptr;
  for (Transfer& transfer : transfers_) {
    if (transfer.matrix.tensor == nullptr || transfer.issued == transfer.pieces) continue;
    if (next == nullptr || transfer.rank < next->rank) next = &transfer;
  }
  return next;
}

void MatrixReader::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    has_work_.wait(lock, [&] { return stopping_ || next_to_issue() != nullptr; });
    if (stopping_) return;
    Transfer& transfer = *next_to_issue();
    const int64_t piece = transfer.issued++;
    const Transfer copy = transfer;
    std::exception_ptr failure;
    lock.unlock();
    try {
      bytes_read_ += read_piece(copy, piece);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    if (failure) transfer.failure = std::move(failure);
    ++transfer.landed;
    if (transfer.is_busy()) continue;
    start_transfers();
    transfer_ended_.notify_all();
  }
}

// Returns its bytes. Pieces of a file are cut at blocks, so that no two overwrite the same one.
int64_t MatrixReader::read_piece(const Transfer& transfer, int64_t piece) {
  const auto& [tensor, first, count] = transfer.matrix;
  if (transfer.stored.file != nullptr) {
    const int64_t skipped = transfer.rows - transfer.buffer;
    const int64_t begin = std::max<int64_t>(piece * kReadBytes - skipped, 0);
    const int64_t end = std::min((piece + 1) * kReadBytes - skipped, bytes_of(transfer.matrix));
    transfer.stored.file->read_from_disk({transfer.stored.data + begin, transfer.stored.data + end},
                                         transfer.rows + begin);
    return end - begin;
  }
  const Range rows = even_part(count, piece, transfer.pieces);
  tensor->advise_rows(first + rows.begin, rows.size(), PageAdvice::kPrefetch);
  tensor->read_rows(first + rows.begin, rows.size(),
                    transfer.rows + rows.begin * tensor->row_bytes());
  tensor->advise_rows(first + rows.begin, rows.size(), PageAdvice::kRelease);
  return rows.size() * tensor->row_bytes();
}

}  // namespace tacit::cpu
