#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/mapping_watch.h"

namespace tacit {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostBytesRead = int64_t{1} << 30;

FileStamp stamp_from(const struct stat& status) {
  // Unsigned, so that a time centuries away wraps round.
  const auto nanoseconds = [](timespec time) {
    return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
  };
  return {.inode = status.st_ino,
          .size = status.st_size,
          .modified = nanoseconds(status.st_mtim),
          .changed = nanoseconds(status.st_ctim)};
}

bool is_in_memory(const std::byte& mapped) {
  const auto page_size = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const std::byte* page = &mapped - reinterpret_cast<uintptr_t>(&mapped) % page_size;
  unsigned char state = 0;
  return mincore(const_cast<std::byte*>(page), 1, &state) == 0 && (state & 1) != 0;
}

}  // namespace

class OpenFile {
 public:
  OpenFile(const fs::path& path, int flags)
      : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | flags)) {
    if (descriptor_ < 0) fail("{}: {}", path.string(), errno_text());
  }
  ~OpenFile() { close(descriptor_); }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  int descriptor() const { return descriptor_; }

  struct stat status() const {
    struct stat status{};
    fstat(descriptor_, &status);
    return status;
  }

 private:
  int descriptor_;
};

// Opening a pipe must not wait for a writer.
MappedFile::MappedFile(fs::path path)
    : path_(std::move(path)), file_(std::make_unique<OpenFile>(path_, O_NONBLOCK)) {
  const struct stat status = file_->status();
  if (!S_ISREG(status.st_mode)) fail("{}: not a regular file", path_.string());
  stamp_ = stamp_from(status);
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return;
  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, file_->descriptor(), 0);
  if (address == MAP_FAILED) fail("{}: cannot map it: {}", path_.string(), errno_text());
  bytes_ = {static_cast<const std::byte*>(address), size};
  watch_mapping(*this);
}

MappedFile::~MappedFile() {
  if (bytes_.empty()) return;
  forget_mapping(*this);
  munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void MappedFile::release(std::span<const std::byte> range) const {
  advise(range, MADV_DONTNEED);
}

void MappedFile::prefetch(std::span<const std::byte> range) const {
  if (range.empty() || (is_in_memory(range.front()) && is_in_memory(range.back()))) return;
  // The kernel cuts each request down to the device's read-ahead size, which may be this small.
  constexpr size_t kPiece = 128 << 10;
  for (size_t done = 0; done < range.size(); done += kPiece) {
    advise(range.subspan(done, std::min(kPiece, range.size() - done)), MADV_WILLNEED);
  }
}

void MappedFile::read_from_disk(std::span<const std::byte> range, std::byte* out) const {
  // A file system that refuses this reads through the page cache, and gives the same bytes.
  fcntl(file_->descriptor(), F_SETFL, O_DIRECT);
  const int64_t begin = range.data() - bytes_.data();
  const int64_t end = begin + std::ssize(range);
  for (int64_t offset = begin - begin % kDiskBlock; offset < end;) {
    const ssize_t count = pread(file_->descriptor(), out + (offset - begin),
                                round_up(end, kDiskBlock) - offset, offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("{}: cannot read it: {}", path_.string(), errno_text());
    if (count == 0) fail("{}: it was cut short while in use", path_.string());
    offset += count;
  }
}

void MappedFile::advise(std::span<const std::byte> range, int advice) const {
  const auto offset = static_cast<size_t>(range.data() - bytes_.data());
  check(offset <= bytes_.size() && range.size() <= bytes_.size() - offset,
        "the range lies within the file");
  const size_t past_page_start = offset % static_cast<size_t>(sysconf(_SC_PAGESIZE));
  madvise(const_cast<std::byte*>(range.data() - past_page_start), range.size() + past_page_start,
          advice);
}

std::optional<FileStamp> stamp_of(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return stamp_from(status);
}

std::string read_file(const fs::path& path) {
  const OpenFile file(path, 0);
  const auto require_within_limit = [&](int64_t size) {
    if (size > kMostBytesRead) fail("{}: it is over 1 GiB, too large for text", path.string());
  };
  require_within_limit(file.status().st_size);
  std::string bytes;
  std::array<char, 1 << 16> chunk{};
  while (const ssize_t count = read(file.descriptor(), chunk.data(), chunk.size())) {
    if (count < 0) fail("{}: {}", path.string(), errno_text());
    require_within_limit(std::ssize(bytes) + count);
    bytes.append(chunk.data(), static_cast<size_t>(count));
  }
  return bytes;
}

std::string read_text_file(const fs::path& path) {
  return decode_text(read_file(path), path.native());
}

}  // namespace tacit
