#include "fuzz/targets.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/gguf_writer.h"
#include "support/files.h"
#include "tokenizer/tokenizer.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) static_cast<void>(address)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) static_cast<void>(address)
#endif

namespace tacit::test {
namespace {

// Always `count` of them: those that the input lacks are empty.
std::vector<std::string> split_files(std::string_view input, size_t count) {
  std::vector<std::string> files;
  for (size_t end = 0; files.size() + 1 < count && (end = input.find(kNextFile)) != input.npos;) {
    files.emplace_back(input.substr(0, end));
    input.remove_prefix(end + kNextFile.size());
  }
  files.emplace_back(input);
  files.resize(count);
  return files;
}

// The filler is a small positive number in every float type.
std::string filled(std::string file) {
  if (!file.ends_with(kFill)) return file;
  file.resize(file.size() - kFill.size());
  return file.append(kFillerBytes, '\x3c');
}

// AddressSanitizer knows nothing of what a mapped file holds. While this lives, it reports any read
// of a model's files outside their tensors.
class OnlyTensorsReadable {
 public:
  explicit OnlyTensorsReadable(const TensorTable& tensors) : tensors_(tensors) {
    for (const auto& [name, tensor] : tensors_) {
      ASAN_POISON_MEMORY_REGION(tensor.file->bytes().data(), tensor.file->bytes().size());
    }
    for (const auto& [name, tensor] : tensors_) {
      ASAN_UNPOISON_MEMORY_REGION(tensor.data.data(), tensor.data.size());
    }
  }
  ~OnlyTensorsReadable() {
    for (const auto& [name, tensor] : tensors_) {
      ASAN_UNPOISON_MEMORY_REGION(tensor.file->bytes().data(), tensor.file->bytes().size());
    }
  }
  OnlyTensorsReadable(const OnlyTensorsReadable&) = delete;
  OnlyTensorsReadable& operator=(const OnlyTensorsReadable&) = delete;

 private:
  const TensorTable& tensors_;
};

// Reads a tensor of each kind that is put together in its own way.
void read_weights(Checkpoint& checkpoint) {
  const ModelConfig& config = checkpoint.config();
  std::vector<std::pair<const char*, Shape>> wanted = {
      {"token_embd.weight", {config.vocabulary, config.hidden}}};
  if (const auto& latent = config.latent_attention) {
    wanted.push_back({"blk.0.attn_k_b.weight", {config.heads, latent->kv_rank, latent->nope_dim}});
    wanted.push_back({"blk.0.attn_v_b.weight", {config.heads, latent->value_dim, latent->kv_rank}});
  }
  if (const auto& experts = config.experts) {
    wanted.push_back({"blk.0.ffn_up_exps.weight", {experts->count, experts->width, config.hidden}});
  }
  const OnlyTensorsReadable guard(checkpoint.stored_tensors());
  for (const auto& [name, shape] : wanted) {
    const Tensor tensor = checkpoint.tensor(name, shape);
    check(tensor.shape == shape && tensor.foreign_type.empty(), "a tensor is as it was asked for");
    std::vector<float> row(shape.back());
    for (const int64_t index : {int64_t{0}, tensor.rows() - 1}) tensor.decode_rows(index, row);
  }
}

void tokenise(Vocabulary vocabulary, std::string_view text) {
  const Tokenizer tokenizer(std::move(vocabulary));
  for (const ControlTokens controls : {ControlTokens::kRecognise, ControlTokens::kAsText}) {
    const auto tokens = tokenizer.with_boundary_tokens(tokenizer.encode(text, controls));
    for (const TokenId token : tokens) {
      check(token >= 0 && token < tokenizer.size(), "a token is in the vocabulary");
    }
    tokenizer.decode(tokens);
  }
}

void read_gguf(std::string_view input) {
  const std::vector<std::string> files = split_files(input, 2);
  const TempDir folder;
  const bool sharded = !files[1].empty();
  const auto path = folder.write(sharded ? "m-00001-of-00002.gguf" : "m.gguf", filled(files[0]));
  if (sharded) folder.write("m-00002-of-00002.gguf", filled(files[1]));
  Checkpoint checkpoint = Checkpoint::open(path);
  read_weights(checkpoint);
  tokenise(checkpoint.vocabulary(), "ab a<s> é\xff");
}

void read_safetensors(std::string_view input) {
  const std::vector<std::string> files = split_files(input, 3);
  const TempDir folder;
  folder.write("config.json", files[0]);
  folder.write("tiktoken.model", "YQ== 0\n");
  folder.write("tokenizer_config.json", "{}");
  const size_t header_bytes = files[1].size() - (files[1].ends_with(kFill) ? kFill.size() : 0);
  const std::string length = files[1].starts_with('{') ? raw<uint64_t>(header_bytes) : "";
  folder.write("1.safetensors", length + filled(files[1]));
  if (!files[2].empty()) folder.write("model.safetensors.index.json", files[2]);
  Checkpoint checkpoint = Checkpoint::open(folder.path());
  read_weights(checkpoint);
}

void read_tokenizer(std::string_view input) {
  const std::vector<std::string> files = split_files(input, 3);
  const TempDir folder;
  folder.write("tokenizer_config.json", files[1].empty() ? "{}" : files[1]);
  const char* name = files[0].starts_with('{') ? "tokenizer.json" : "tiktoken.model";
  tokenise(read_vocabulary(folder.write(name, files[0])), files[2]);
}

constexpr std::array kTargets = {FuzzTarget{"gguf", read_gguf, gguf_seeds},
                                 FuzzTarget{"safetensors", read_safetensors, safetensors_seeds},
                                 FuzzTarget{"tokenizer", read_tokenizer, tokenizer_seeds},
                                 FuzzTarget{"request", read_request, request_seeds},
                                 FuzzTarget{"jinja", read_template, template_seeds},
                                 FuzzTarget{"reply", read_reply, reply_seeds, false}};

}  // namespace

const FuzzTarget& fuzz_target(std::string_view name) {
  const auto* target = std::ranges::find(kTargets, name, &FuzzTarget::name);
  check(target != kTargets.end(), "the fuzz target exists");
  return *target;
}

}  // namespace tacit::test
