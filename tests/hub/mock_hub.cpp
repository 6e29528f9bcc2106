#include "hub/mock_hub.h"

#include <fmt/core.h>
#include <openssl/sha.h>

#include <array>

namespace tacit::test {
namespace {

bool is_weights(std::string_view path) {
  return path.ends_with(".gguf") || path.ends_with(".safetensors");
}

std::string unescape(std::string text) {
  for (size_t at = 0; (at = text.find('%', at)) != std::string::npos; ++at) {
    text.replace(at, 3, 1, static_cast<char>(std::stoi(text.substr(at + 1, 2), nullptr, 16)));
  }
  return text;
}

}  // namespace

std::string sha256(std::string_view bytes) {
  std::array<uint8_t, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), digest.data());
  std::string hex;
  for (const uint8_t byte : digest) hex += fmt::format("{:02x}", byte);
  return hex;
}

Reply MockHub::serve_hub(const Request& request) const {
  const std::string& target = request.target;
  const std::string tree = "/api/models/owner/repo/tree/" + commit + "?recursive=true";
  const std::string resolve = "/owner/repo/resolve/" + commit + "/";
  if (target == "/api/models/owner/repo/revision/main") {
    return {.body = fmt::format(R"({{"sha": "{}"}})", commit)};
  }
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
                              path, contents.size(), hash.substr(0, 40),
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
  if (request.first_byte == 0) return {200, contents};
  return {206, contents.substr(request.first_byte),
          fmt::format("Content-Range: bytes {}-{}/{}\r\n", request.first_byte, contents.size() - 1,
                      contents.size())};
}

}  // namespace tacit::test
