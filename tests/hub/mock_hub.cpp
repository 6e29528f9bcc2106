#include "hub/mock_hub.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>

namespace tacit::test {
namespace {

bool is_weights(std::string_view path) {
  return path.find(".gguf") != std::string_view::npos || path.ends_with(".safetensors");
}

std::string unescape(std::string text) {
  for (size_t at = 0; (at = text.find('%', at)) != std::string::npos; ++at) {
    text.replace(at, 3, 1, static_cast<char>(std::stoi(text.substr(at + 1, 2), nullptr, 16)));
  }
  return text;
}

std::string git_sha1(const std::string& contents) {
  const std::string object = fmt::format("blob {}", contents.size()) + '\0' + contents;
  std::array<uint8_t, SHA_DIGEST_LENGTH> digest{};
  SHA1(reinterpret_cast<const uint8_t*>(object.data()), object.size(), digest.data());
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace

std::string sha256(std::string_view bytes) {
  std::array<uint8_t, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), digest.data());
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

Reply MockHub::serve_hub(const Request& request) const {
  const std::string& target = request.target;
  const std::string tree = "/api/models/owner/repo/tree/" + commit + "?recursive=true";
  const std::string resolve = "/owner/repo/resolve/" + commit + "/";
  const std::string revisions = "/api/models/owner/repo/revision/";
  if (target == revisions + revision || target == revisions + commit) {
    return {.body = fmt::format(R"({{"sha": "{}"}})", commit)};
  }
  if (target.starts_with(revisions)) return {404, "", "X-Error-Code: RevisionNotFound\r\n"};
  if (target.starts_with(tree)) {
    return serve_page(tree, target == tree ? 0 : std::stoul(target.substr(target.rfind('=') + 1)));
  }
  if (target.starts_with(resolve)) {
    const std::string folder = is_weights(target) ? storage.url() + "/signed/" : "/small/";
    return {302, "Moved", "Location: " + folder + target.substr(resolve.size()) + "\r\n"};
  }
  if (target.starts_with("/small/")) return serve_file(request, "/small/");
  return {404, "Not found", "X-Error-Code: RepoNotFound\r\n"};
}

Reply MockHub::serve_page(const std::string& tree, size_t first) const {
  Reply reply{.body = R"([{"type": "directory", "path": "folder"})"};
  for (size_t index = 0; const auto& [path, contents] : files) {
    if (index++ / 2 != first / 2) continue;
    const std::string hash = sha256(contents);
    reply.body += fmt::format(R"(, {{"type": "file", "path": "{}", "size": {}, "oid": "{}"{}}})",
                              path, contents.size(), git_sha1(contents),
                              is_weights(path) ? R"(, "lfs": {"oid": ")" + hash + "\"}" : "");
  }
  reply.body += "]";
  if (first + 2 < files.size()) {
    reply.headers = fmt::format("Link: <{}{}&at={}>; rel=\"next\"\r\n", hub.url(), tree, first + 2);
  }
  return reply;
}

Reply MockHub::serve_file(const Request& request, std::string_view prefix) const {
  const auto file = files.find(unescape(request.target.substr(prefix.size())));
  if (file == files.end()) return {404};
  const std::string& contents = file->second;
  // As the real storage does for a huge file.
  if (request.range.empty() || request.range.ends_with('-')) return {400};
  const size_t first = request.first_byte;
  const size_t last =
      std::min(std::stoul(request.range.substr(request.range.find('-') + 1)), contents.size() - 1);
  return {206, contents.substr(first, last + 1 - first),
          fmt::format("Content-Range: bytes {}-{}/{}\r\n", first, last, contents.size())};
}

}  // namespace tacit::test
