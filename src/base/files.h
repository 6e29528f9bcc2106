#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace tacit {

class OpenFile;

// Tells one state of a file from another without reading it.
struct FileStamp {
  bool operator==(const FileStamp&) const = default;

  // Allows for a new name, owner or mode, and so also for a write whose time was set back.
  bool looks_like(const FileStamp& other) const {
    return inode == other.inode && size == other.size && modified == other.modified;
  }

  uint64_t inode = 0;
  int64_t size = 0;
  int64_t modified = 0;  // mtime, in nanoseconds
  int64_t changed = 0;   // ctime, which no program can set
};

// Empty if there is no such file.
std::optional<FileStamp> stamp_of(const std::filesystem::path& path);

// A whole file, mapped read-only. Pages are read when first touched. base/mapping_watch.h deals
// with a file that changes meanwhile.
class MappedFile {
 public:
  // Throws an Error that names the file.
  explicit MappedFile(std::filesystem::path path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::span<const std::byte> bytes() const { return bytes_; }
  const FileStamp& stamp() const { return stamp_; }  // as it was opened

  // Takes the pages under `range`, a part of bytes(), out of this process's resident memory. They
  // stay readable, and stay in the page cache.
  void release(std::span<const std::byte> range) const;

  // Starts reading `range`, a part of bytes(), from the disk without waiting for it, unless both of
  // its ends are in memory.
  void prefetch(std::span<const std::byte> range) const;

  // Disks read whole blocks into aligned memory, and none has larger ones than this.
  static constexpr int64_t kDiskBlock = 4096;

  // Reads `range`, a part of bytes(), past the page cache. `out` must lie as far into a block of
  // memory as the range does into one of the file, and the blocks at both ends are overwritten
  // whole. Any thread may call it. Throws an Error that names the file.
  void read_from_disk(std::span<const std::byte> range, std::byte* out) const;

 private:
  void advise(std::span<const std::byte> range, int advice) const;

  std::filesystem::path path_;
  std::unique_ptr<const OpenFile> file_;  // the path may come to name another
  std::span<const std::byte> bytes_;
  FileStamp stamp_;
};

// The bytes of a file or a pipe, of at most 1 GiB. Throws an Error that names it.
std::string read_file(const std::filesystem::path& path);

// The same through decode_text(). Every text file that a user gives is read by this.
std::string read_text_file(const std::filesystem::path& path);

// UTF-8, or UTF-16 if its byte-order mark says so, as UTF-8 with no mark and with "\n" for line
// ends. For anything else, throws an Error that names `source` and the line.
std::string decode_text(std::string bytes, std::string_view source);

// After a crash, `path` has either all its old contents or all the new. Only the user can read it.
// Makes its folder if need be. Throws an Error that names it.
void write_atomically(const std::filesystem::path& path, std::string_view contents);

// While it lives, no other process has one for a file in the same folder. So a file can be looked
// at and then replaced. Makes the folder if need be. Throws an Error that names the file.
class WriteLock {
 public:
  explicit WriteLock(const std::filesystem::path& file);
  ~WriteLock();
  WriteLock(const WriteLock&) = delete;
  WriteLock& operator=(const WriteLock&) = delete;

 private:
  int folder_;
};

}  // namespace tacit
