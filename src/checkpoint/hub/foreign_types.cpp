#include "checkpoint/hub/foreign_types.h"

#include <algorithm>
#include <cctype>
#include <vector>

#include "base/error.h"
#include "checkpoint/gguf/file.h"
#include "checkpoint/gguf/shards.h"
#include "checkpoint/hub/headers.h"
#include "checkpoint/hub/selection.h"

namespace tacit {
namespace {

// Only a model's first shard has the vocabulary, which comes before the table of tensors.
constexpr int64_t kFirstHeaderBytes = 24 << 20;
constexpr int64_t kLaterHeaderBytes = 1 << 20;
constexpr size_t kPeekedShards = 3;
constexpr int64_t kEmptyGgufBytes = 24;

std::vector<StoredTensor> peek_at(const HubSettings& settings, const std::string& commit_url,
                                  const HubFile& file, int64_t bytes) {
  try {
    const std::string start = fetch_start(settings, commit_url, file, bytes);
    return peek_gguf_tensors(std::as_bytes(std::span(start)), file.path);
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

void refuse_foreign_types(const HubSettings& settings, const std::string& commit_url,
                          const HubListing& listing, std::span<const std::string> shards) {
  for (const std::string& path : shards.first(std::min(shards.size(), kPeekedShards))) {
    std::string quant = quant_of_file(path);
    for (char& c : quant) c = static_cast<char>(std::toupper(static_cast<uint8_t>(c)));
    const std::optional<ShardName> shard = parse_shard_name(path);
    const int64_t bytes = shard && shard->number > 1 ? kLaterHeaderBytes : kFirstHeaderBytes;
    const HubFile& file = listing.blobs().at(path).parts.front();
    // A small file may as well be fetched whole, unless its name warns of it.
    if (file.size <= (is_ik_type(quant) ? kEmptyGgufBytes : 2 * bytes)) continue;
    for (const StoredTensor& tensor : peek_at(settings, commit_url, file, bytes)) {
      if (!is_ik_type(tensor.type_name)) continue;
      fail("{}: tensor {} has {}", path, tensor.name, describe_unsupported_type(tensor.type_name));
    }
  }
}

}  // namespace tacit
