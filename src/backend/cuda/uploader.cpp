#include "backend/cuda/uploader.h"

#include <algorithm>

#include "base/error.h"

namespace tacit::cuda {

Uploader::Uploader(int threads, int64_t most_bytes)
    : team_(threads), piece_bytes_(std::min(most_bytes, kPieceBytes)) {
  for (Staging& staging : staging_) {
    staging.pinned = Memory(piece_bytes_, Place::kPinned);
    staging.on_card = Memory(piece_bytes_);
  }
}

// A piece is several whole matrices, or some strips of one.
void Uploader::upload(Stream& stream, const Weights& to, int64_t matrices, Reader read,
                      FunctionRef<void(int64_t)> done) {
  if (stream.is_dry()) return;
  const int64_t most_rows = piece_bytes_ / to.row_bytes;
  const int64_t matrices_each = std::max<int64_t>(most_rows / to.outputs, 1);
  const int64_t rows_each =
      most_rows >= to.outputs ? to.outputs : most_rows / kStripRows * kStripRows;
  if (rows_each == 0) fail("a row of {} weights is too long for the GPU back end", to.inputs);
  for (int64_t matrix = 0; matrix < matrices; matrix += matrices_each) {
    const int64_t count = std::min(matrices_each, matrices - matrix);
    for (int64_t row = 0; row < to.outputs; row += rows_each) {
      Weights piece = to;
      piece.outputs = static_cast<int32_t>(std::min(rows_each, to.outputs - row));
      piece.data +=
          matrix * to.matrix_bytes +
          (to.form == Form::kStored ? row * to.row_bytes : row / kStripRows * to.strip_bytes);
      upload_piece(stream, piece, count, matrix * to.outputs + row, read);
      done(count * piece.outputs * to.row_bytes);
    }
  }
}

void Uploader::upload_piece(Stream& stream, const Weights& to, int64_t matrices, int64_t first_row,
                            Reader read) {
  constexpr int64_t kLeastReadBytes = 1 << 20;
  const int64_t rows = matrices * to.outputs;
  Staging& staging = staging_[pieces_++ % staging_.size()];
  staging.copied.wait();
  team_.for_ranges(
      rows,
      [&](Range part, int /*thread*/) {
        read({first_row + part.begin, first_row + part.end},
             staging.pinned.data() + part.begin * to.row_bytes);
      },
      divide_up(kLeastReadBytes, to.row_bytes));

  copies_.wait_for(staging.packed);
  copies_.copy(staging.on_card.data(), staging.pinned.data(), rows * to.row_bytes);
  copies_.record(staging.copied);
  stream.wait_for(staging.copied);
  if (to.form == Form::kStored) {
    stream.copy(to.data, staging.on_card.data(), rows * to.row_bytes);
  } else {
    pack_weights(stream, staging.on_card.data(), matrices, to);
  }
  stream.record(staging.packed);
}

}  // namespace tacit::cuda
