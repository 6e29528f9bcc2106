#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace tacit {
namespace {

class OpenFile {
 public:
  OpenFile(const std::filesystem::path& path, int flags)
      : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | flags)) {
    if (descriptor_ < 0) fail("{}: {}", path.string(), errno_text());
  }
  ~OpenFile() { close(descriptor_); }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

bool is_in_memory(const std::byte& mapped) {
  const auto page_size = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const std::byte* page = &mapped - reinterpret_cast<uintptr_t>(&mapped) % page_size;
  unsigned char state = 0;
  return mincore(const_cast<std::byte*>(page), 1, &state) == 0 && (state & 1) != 0;
}

}  // namespace

MappedFile::MappedFile(std::filesystem::path path) : path_(std::move(path)) {
  const OpenFile file(path_, O_NONBLOCK);  // opening a pipe must not wait for a writer
  struct stat status{};
  if (fstat(file.descriptor(), &status) != 0) fail("{}: {}", path_.string(), errno_text());
  if (!S_ISREG(status.st_mode)) fail("{}: not a regular file", path_.string());
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return;
  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (address == MAP_FAILED) fail("{}: cannot map it: {}", path_.string(), errno_text());
  bytes_ = {static_cast<const std::byte*>(address), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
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

void MappedFile::advise(std::span<const std::byte> range, int advice) const {
  const auto offset = static_cast<size_t>(range.data() - bytes_.data());
  check(offset <= bytes_.size() && range.size() <= bytes_.size() - offset,
        "the range lies within the file");
  const size_t past_page_start = offset % static_cast<size_t>(sysconf(_SC_PAGESIZE));
  madvise(const_cast<std::byte*>(range.data() - past_page_start), range.size() + past_page_start,
          advice);
}

std::string read_text_file(const std::filesystem::path& path) {
  const OpenFile file(path, 0);
  std::string text;
  std::array<char, 1 << 16> chunk{};
  while (const ssize_t count = read(file.descriptor(), chunk.data(), chunk.size())) {
    if (count < 0) fail("{}: {}", path.string(), errno_text());
    text.append(chunk.data(), static_cast<size_t>(count));
  }
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

}  // namespace tacit
