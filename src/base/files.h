#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

namespace tacit {

// A whole file, mapped read-only. Pages are read when first touched.
class MappedFile {
 public:
  // Throws an Error that names the file.
  explicit MappedFile(std::filesystem::path path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::span<const std::byte> bytes() const { return bytes_; }

  // Takes the pages under `range`, a part of bytes(), out of this process's resident memory. They
  // stay readable, and stay in the page cache.
  void release(std::span<const std::byte> range) const;

  // Starts reading `range`, a part of bytes(), from the disk without waiting for it, unless both of
  // its ends are in memory.
  void prefetch(std::span<const std::byte> range) const;

 private:
  void advise(std::span<const std::byte> range, int advice) const;

  std::filesystem::path path_;
  std::span<const std::byte> bytes_;
};

// The contents of a text file, less any UTF-8 byte-order mark. Throws an Error that names the file.
std::string read_text_file(const std::filesystem::path& path);

}  // namespace tacit
