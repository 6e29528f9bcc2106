#include "runtime/weight_record.h"

#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <span>
#include <sstream>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "base/mapping_watch.h"
#include "base/progress.h"

namespace tacit {
namespace {

// Part of the format, as is the way in which pieces are hashed.
constexpr std::string_view kRecordHeading = "tacit weights 1";
constexpr size_t kPieceBytes = 4 << 20;

constexpr size_t kMostRecordedFiles = 4096;  // beyond those in use
constexpr int kHashingThreads = 8;

// From a file's stamp, as text, to the sum of its pieces' hashes.
using FileHashes = std::map<std::string, uint64_t>;

// The device's number is left out, since a reboot may change it.
std::string stamp_text(const FileStamp& stamp) {
  return fmt::format("{}:{}:{}:{}", stamp.inode, stamp.size, stamp.modified, stamp.changed);
}

FileHashes read_record(const std::filesystem::path& record) {
  std::istringstream lines;
  try {
    lines.str(read_file(record));
  } catch (const Error&) {
    return {};
  }
  FileHashes hashes;
  std::string line;
  if (!std::getline(lines, line) || line != kRecordHeading) return hashes;
  std::string stamp;
  // A hash with nothing after it may have been cut short.
  for (uint64_t hash = 0; lines >> stamp >> std::hex >> hash && lines.get() == '\n';) {
    hashes[stamp] = hash;
  }
  return hashes;
}

void write_record(const std::filesystem::path& record, const FileHashes& hashes) {
  std::string text = fmt::format("{}\n", kRecordHeading);
  for (const auto& [stamp, hash] : hashes) text += fmt::format("{} {:016x}\n", stamp, hash);
  try {
    write_atomically(record, text);
  } catch (const Error& error) {
    log::warning("the next start will hash the weights again: {}", error.what());
  }
}

// Two writes within one tick of the file system's clock leave the same stamp, so a stamp vouches
// only for what is read after its tick.
void wait_out_tick(const FileStamp& stamp) {
  using namespace std::chrono_literals;
  const std::chrono::nanoseconds changed(stamp.changed);
  const std::chrono::nanoseconds tick = changed % 1s == 0s ? 2000ms : 20ms;
  const auto age = std::chrono::system_clock::now().time_since_epoch() - changed;
  if (age < tick) std::this_thread::sleep_for(tick);
}

uint64_t hash_file(const MappedFile& file, std::span<const Tensor* const> tensors,
                   Progress& progress) {
  struct Piece {
    std::span<const std::byte> bytes;
    uint64_t seed;  // from the tensor's name and the piece's place in it
  };
  std::vector<Piece> pieces;
  for (const Tensor* tensor : tensors) {
    for (size_t first = 0; first < tensor->data.size(); first += kPieceBytes) {
      pieces.push_back(
          {tensor->data.subspan(first, std::min(kPieceBytes, tensor->data.size() - first)),
           XXH3_64bits_withSeed(tensor->name.data(), tensor->name.size(), first)});
    }
  }
  std::atomic<size_t> next = 0;
  std::atomic<uint64_t> sum = 0;
  const auto work = [&] {
    for (size_t index = next++; index < pieces.size(); index = next++) {
      const auto [bytes, seed] = pieces[index];
      file.prefetch(bytes);
      sum += XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
      file.release(bytes);
      progress.advance(std::ssize(bytes));
    }
  };
  std::vector<std::jthread> threads(kHashingThreads);
  for (std::jthread& thread : threads) thread = std::jthread(work);
  threads.clear();
  return sum;
}

}  // namespace

std::string hash_weights(const TensorTable& tensors, const std::filesystem::path& record) {
  FileHashes recorded = read_record(record);
  std::map<const MappedFile*, std::vector<const Tensor*>> by_file;
  int64_t unread_bytes = 0;
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.file) continue;
    by_file[tensor.file.get()].push_back(&tensor);
    if (!recorded.contains(stamp_text(tensor.file->stamp()))) {
      unread_bytes += std::ssize(tensor.data);
    }
  }

  Progress progress("hashing the weights for the disk cache", unread_bytes);
  FileHashes in_use;
  uint64_t sum = 0;
  for (const auto& [file, its_tensors] : by_file) {
    const std::string stamp = stamp_text(file->stamp());
    const auto found = recorded.find(stamp);
    if (found == recorded.end()) wait_out_tick(file->stamp());
    sum += in_use[stamp] =
        found != recorded.end() ? found->second : hash_file(*file, its_tensors, progress);
  }
  if (unread_bytes > 0) {
    die_if_mapping_changed();
    if (recorded.size() <= kMostRecordedFiles) in_use.merge(recorded);
    write_record(record, in_use);
  }
  return fmt::format("{:016x}", sum);
}

}  // namespace tacit
