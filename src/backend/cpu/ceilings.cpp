#include "backend/cpu/ceilings.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>

#include "backend/cpu/matrix_reader.h"
#include "base/files.h"
#include "base/system_memory.h"

namespace tacit::cpu {
namespace {

// The best of a few tries. work(range) returns how much it did.
double best_rate(ThreadTeam& team, int64_t units, FunctionRef<int64_t(Range)> work) {
  double best = 0;
  for (int attempt = 0; attempt < 5; ++attempt) {
    std::atomic<int64_t> done = 0;
    const auto start = std::chrono::steady_clock::now();
    team.for_ranges(units, [&](Range range, int /*thread*/) { done += work(range); });
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::max(best, static_cast<double>(done) / taken.count());
  }
  return best;
}

double read_rate(const Context& context) {
  constexpr int64_t kPiece = 2 << 20;
  const int64_t count = std::clamp<int64_t>(available_memory_bytes() / 4 / kPiece, 1, 512);
  const Buffer memory(count * kPiece);
  // Each node touches its own pieces first, which places them there.
  context.team.for_ranges(count, [&](Range pieces, int /*thread*/) {
    std::memset(memory.data() + pieces.begin * kPiece, 1, pieces.size() * kPiece);
  });
  return best_rate(context.team, count, [&](Range pieces) {
    context.kernels.read_memory(memory.data() + pieces.begin * kPiece, pieces.size() * kPiece);
    return pieces.size() * kPiece;
  });
}

double multiply_rate(const Context& context, InputForm form) {
  constexpr int64_t kUnitRounds = 100'000;
  return best_rate(context.team, int64_t{64} * context.team.size(), [&](Range units) {
    return context.kernels.repeat_multiply_adds(form, units.size() * kUnitRounds);
  });
}

}  // namespace

Ceilings measure_ceilings(const Context& context) {
  const auto rate = [&](InputForm form) {
    return multiply_rate(context, context.float32 ? InputForm::kFloat : form);
  };
  return {
      .bytes = read_rate(context),
      .multiply_adds = {rate(InputForm::kInt8), rate(InputForm::kBf16), rate(InputForm::kFloat)}};
}

double measure_disk_rate(const std::shared_ptr<const MappedFile>& file) {
  constexpr int64_t kMostRows = 128;
  constexpr std::chrono::seconds kMostTime{2};
  const int64_t values = std::ssize(file->bytes()) / 4;
  const int64_t width = std::min<int64_t>(values, 2 << 20);
  const Tensor whole{.shape = {values / width, width}, .data = file->bytes(), .file = file};
  std::vector<WantedRows> rows(std::min(kMostRows, whole.rows()));
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    rows[i] = {&whole, even_part(whole.rows(), i, std::ssize(rows)).begin, 1};
  }
  MatrixReader reader(kExpertReadBuffers, whole.row_bytes());
  const auto start = std::chrono::steady_clock::now();
  reader.want(rows);
  std::chrono::duration<double> taken{};
  for (auto row = rows.begin(); row != rows.end() && taken < kMostTime; ++row) {
    reader.wait_for(*row);
    reader.release(*row);
    taken = std::chrono::steady_clock::now() - start;
  }
  return static_cast<double>(reader.bytes_read()) / taken.count();
}

}  // namespace tacit::cpu
