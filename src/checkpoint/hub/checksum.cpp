#include "checkpoint/hub/checksum.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/error.h"
#include "base/progress.h"

namespace tacit {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxQuickBytes = 64 << 20;  // above any tokenizer or index
constexpr size_t kSha1Digits = 40;

class Digest {
 public:
  explicit Digest(const EVP_MD* algorithm) {
    if (!context_ || EVP_DigestInit_ex(context_.get(), algorithm, nullptr) != 1) {
      fail("OpenSSL cannot compute a checksum");
    }
  }

  void add(std::string_view bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }

  std::string finish() {
    std::array<uint8_t, EVP_MAX_MD_SIZE> digest{};
    unsigned size = 0;
    EVP_DigestFinal_ex(context_.get(), digest.data(), &size);
    return fmt::format("{:02x}", fmt::join(std::span(digest).first(size), ""));
  }

 private:
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

}  // namespace

std::string blob_name(const Blob& blob) {
  if (blob.parts.size() == 1) return blob.parts.front().etag;
  Digest digest(EVP_sha256());
  for (const HubFile& part : blob.parts) digest.add(part.etag);
  return "joined-" + digest.finish();
}

int64_t size_on_disk(const fs::path& path) {
  std::error_code absent;
  const auto size = fs::file_size(path, absent);
  return absent ? -1 : static_cast<int64_t>(size);
}

bool holds_blob(const fs::path& path, const Blob& blob, const std::stop_token& stop) {
  if (size_on_disk(path) != blob.size()) return false;
  std::ifstream file(path, std::ios::binary);
  if (!file) fail("{}: {}", path.string(), errno_text());
  std::optional<Progress> progress;
  if (blob.size() > kMaxQuickBytes) {
    progress.emplace("Checking " + blob.parts.front().path, blob.size());
  }
  std::vector<char> chunk(1 << 20);
  for (const HubFile& part : blob.parts) {
    const bool is_in_git = part.etag.size() == kSha1Digits;
    Digest digest(is_in_git ? EVP_sha1() : EVP_sha256());
    if (is_in_git) digest.add(fmt::format("blob {}", part.size) + '\0');
    for (int64_t left = part.size; left > 0; left -= file.gcount()) {
      if (stop.stop_requested()) fail("{}: stopped", path.string());
      if (!file.read(chunk.data(), std::min<int64_t>(left, std::ssize(chunk)))) {
        if (file.bad()) fail("{}: {}", path.string(), errno_text());
        return false;
      }
      digest.add({chunk.data(), static_cast<size_t>(file.gcount())});
      if (progress) progress->advance(file.gcount());
    }
    if (digest.finish() != part.etag) return false;
  }
  return true;
}

bool seems_to_hold_blob(const fs::path& path, const Blob& blob) {
  // The hub masks the hashes of a gated repository from those who may not read it.
  const bool has_hashes = std::ranges::all_of(blob.parts, is_hash, &HubFile::etag);
  if (has_hashes && blob.size() <= kMaxQuickBytes) return holds_blob(path, blob);
  return size_on_disk(path) == blob.size();
}

}  // namespace tacit
