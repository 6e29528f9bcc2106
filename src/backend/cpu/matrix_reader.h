#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "base/buffer.h"
#include "checkpoint/tensor.h"

namespace tacit::cpu {

// Rows of a tensor, which must stay unchanged for as long as they are wanted.
struct WantedRows {
  bool operator==(const WantedRows&) const = default;

  const Tensor* tensor = nullptr;
  int64_t first = 0;
  int64_t count = 0;
};

// Reads whole matrices from their files in the background, past the page cache and with many reads
// in flight. It has a few buffers, and fills them in the order that the matrices are wanted in.
// Rows that are assembled on reading come through the page cache.
class MatrixReader {
 public:
  MatrixReader(int64_t buffers, int64_t most_matrix_bytes);
  ~MatrixReader();
  MatrixReader(const MatrixReader&) = delete;
  MatrixReader& operator=(const MatrixReader&) = delete;

  // Replaces the list. What has been read of those at its start is kept.
  void want(std::span<const WantedRows> matrices);

  // Wants nothing, and waits until no tensor is being read.
  void settle();

  bool has_arrived(WantedRows matrix) const;

  // The stored rows, until they are released. Fewer matrices than there are buffers may come before
  // these in the list. Throws what the read failed with.
  const std::byte* wait_for(WantedRows matrix);

  // Takes it off the list.
  void release(WantedRows matrix);

  int64_t bytes_read() const { return bytes_read_; }

 private:
  // A buffer, and the matrix that it is being filled with.
  struct Transfer {
    bool is_busy() const { return landed < issued; }

    std::byte* buffer = nullptr;  // aligned to a disk's block
    WantedRows matrix;            // without a tensor once it is not wanted
    int64_t rank = 0;             // in the list
    RowsInPlace stored;
    std::byte* rows = nullptr;  // in the buffer
    int64_t pieces = 0;
    int64_t issued = 0;
    int64_t landed = 0;
    std::exception_ptr failure;
  };

  const Transfer* find(WantedRows matrix) const;
  void start_transfers();
  Transfer* next_to_issue();
  void serve();
  void stop();
  static int64_t read_piece(const Transfer& transfer, int64_t piece);

  Buffer memory_;
  std::vector<Transfer> transfers_;
  std::deque<std::pair<WantedRows, int64_t>> waiting_;  // for a buffer, with their ranks
  std::atomic<int64_t> bytes_read_ = 0;
  bool stopping_ = false;
  mutable std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable transfer_ended_;
  std::vector<std::thread> threads_;
};

}  // namespace tacit::cpu
