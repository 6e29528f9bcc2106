#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <utility>

#include "checkpoint/gguf_writer.h"
#include "fuzz/targets.h"

namespace tacit::test {
namespace {

using Keys = std::map<std::string, std::string>;

// Each tensor starts this far after the one before, which leaves a gap that must not be read.
constexpr uint64_t kSlotBytes = 2560;

std::string join_files(const std::vector<std::string>& files) {
  return fmt::format("{}", fmt::join(files, kNextFile));
}

Keys gguf_vocabulary(bool byte_level) {
  Keys keys = {{"tokenizer.ggml.model", text(byte_level ? "gpt2" : "llama")},
               {"tokenizer.ggml.tokens", array({text("a"), text("b"), text("ab"), text("<s>")})},
               {"tokenizer.ggml.token_type", array({u32(1), u32(1), u32(1), u32(3)})},
               {"tokenizer.ggml.bos_token_id", u32(3)},
               {"tokenizer.ggml.eos_token_id", u32(3)}};
  if (byte_level) {
    keys.insert({{"tokenizer.ggml.pre", text("gpt-2")},
                 {"tokenizer.ggml.merges", array({text("a b")})},
                 {"tokenizer.chat_template", text("{{ 1 }}")}});
  } else {
    keys.insert({{"tokenizer.ggml.scores", array({f32(0), f32(0), f32(1), f32(0)})},
                 {"tokenizer.ggml.unknown_token_id", u32(3)},
                 {"tokenizer.ggml.add_eos_token", boolean(true)}});
  }
  return keys;
}

GgufWriter gguf_model(const std::string& architecture, Keys settings,
                      std::vector<GgufWriter::Entry> tensors) {
  settings.insert({{"block_count", u32(1)},
                   {"context_length", u32(64)},
                   {"embedding_length", u32(32)},
                   {"feed_forward_length", u32(2)},
                   {"attention.head_count", u32(2)},
                   {"attention.layer_norm_rms_epsilon", f32(1e-5)},
                   {"rope.freq_base", f32(100)}});
  GgufWriter writer{.metadata = gguf_vocabulary(architecture == "glm-dsa")};
  writer.metadata["general.architecture"] = text(architecture);
  for (const auto& [key, value] : settings) {
    writer.metadata[fmt::format("{}.{}", architecture, key)] = value;
  }
  tensors.push_back({"token_embd.weight", {4, 32}, 2});
  for (size_t i = 0; i < tensors.size(); ++i) tensors[i].offset = i * kSlotBytes;
  writer.tensors = std::move(tensors);
  return writer;
}

Keys latent_settings(Keys keys) {
  keys.insert({{"attention.q_lora_rank", u32(2)},
               {"attention.kv_lora_rank", u32(32)},
               {"rope.dimension_count", u32(2)},
               {"expert_count", u32(4)},
               {"expert_used_count", u32(1)},
               {"expert_shared_count", u32(1)},
               {"expert_gating_func", u32(2)},
               {"expert_weights_norm", boolean(true)},
               {"expert_weights_scale", f32(2)},
               {"expert_feed_forward_length", u32(2)}});
  return keys;
}

std::string header_of(const GgufWriter& writer) {
  return writer.bytes().append(kFill);
}

struct Stored {
  std::string name;
  std::string type;
  Shape shape;
};

std::string safetensors_header(const std::vector<Stored>& tensors) {
  std::string json = R"({"__metadata__":{"format":"pt"})";
  for (uint64_t offset = 0; const auto& [name, type, shape] : tensors) {
    uint64_t bytes = type.ends_with("32") ? 4 : type.ends_with("16") ? 2 : 1;
    for (const int64_t extent : shape) bytes *= extent;
    json += fmt::format(R"(,"{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", name, type,
                        fmt::join(shape, ","), offset, offset + bytes);
    offset += kSlotBytes;
  }
  return json.append("}").append(kFill);
}

constexpr const char* kDenseConfig =
    R"("num_hidden_layers":1,"hidden_size":128,"num_attention_heads":2,"intermediate_size":2,)"
    R"("vocab_size":4,"max_position_embeddings":64,"rms_norm_eps":1e-6,"eos_token_id":[0],)";
constexpr const char* kLatentConfig =
    R"("q_lora_rank":2,"kv_lora_rank":128,"qk_nope_head_dim":2,"qk_rope_head_dim":2,)"
    R"("v_head_dim":2,"moe_intermediate_size":2,"first_k_dense_replace":0,"n_routed_experts":1,)"
    R"("num_experts_per_tok":1,"n_shared_experts":1,"n_group":1,"topk_group":1,)"
    R"("routed_scaling_factor":2,)";

// `parts` are the tensors of a matrix of 128 inputs. A first extent of 0 stands for its outputs.
std::string quantised_model(std::string_view settings, const std::vector<Stored>& parts) {
  std::vector<Stored> tensors = {{"model.embed_tokens.weight", "BF16", {4, 128}}};
  for (const auto& [module, outputs] :
       {std::pair("self_attn.kv_b_proj", 8), std::pair("mlp.experts.0.up_proj", 2)}) {
    for (Stored part : parts) {
      part.name = fmt::format("model.layers.0.{}.{}", module, part.name);
      if (!part.shape.empty() && part.shape[0] == 0) part.shape[0] = outputs;
      tensors.push_back(part);
    }
  }
  return join_files({fmt::format("{{{}{}{}}}", kDenseConfig, kLatentConfig, settings),
                     safetensors_header(tensors)});
}

}  // namespace

std::vector<std::string> gguf_seeds() {
  GgufWriter llama = gguf_model(
      "llama", {{"rope.scaling.type", text("linear")}, {"rope.scaling.factor", typed(12, 2.0)}},
      {{"rope_freqs.weight", {8}}});
  llama.metadata.insert({{"general.alignment", u32(32)},
                         {"general.sampling.temp", f32(1)},
                         {"nested", array({array({typed<int16_t>(3, 1)})})}});

  const GgufWriter glm =
      gguf_model("glm-dsa",
                 latent_settings({{"attention.key_length_mla", u32(4)},
                                  {"attention.value_length_mla", u32(2)},
                                  {"attention.indexer.head_count", u32(1)},
                                  {"attention.indexer.key_length", u32(2)},
                                  {"attention.indexer.top_k", u32(2)},
                                  {"attention.indexer.types", array({boolean(true)})},
                                  {"nextn_predict_layers", u32(0)}}),
                 {{"blk.0.attn_k_b.weight", {2, 32, 2}, 1},
                  {"blk.0.attn_v_b.weight", {4, 32}, 8},
                  {"blk.0.ffn_up_exps.weight", {4, 2, 32}, 20},
                  {"blk.0.ffn_up_exps.scale", {4}}});

  const GgufWriter legacy = gguf_model(
      "deepseek2",
      latent_settings({{"attention.key_length", u32(4)},
                       {"attention.value_length", u32(2)},
                       {"expert_group_count", u32(2)},
                       {"expert_group_used_count", u32(1)},
                       {"rope.scaling.type", text("yarn")},
                       {"rope.scaling.factor", f32(4)},
                       {"rope.scaling.original_context_length", u32(16)},
                       {"rope.scaling.yarn_beta_fast", f32(32)},
                       {"rope.scaling.yarn_beta_slow", f32(1)},
                       {"rope.scaling.yarn_log_multiplier", f32(0.1)}}),
      {{"blk.0.attn_kv_b.weight", {8, 32}, 8}, {"blk.0.ffn_gate_up_exps.weight", {4, 4, 32}, 39}});

  GgufWriter first = gguf_model("qwen3", {}, {});
  GgufWriter second{.tensors = std::exchange(first.tensors, {})};
  for (uint16_t index = 0; GgufWriter * shard : {&first, &second}) {
    shard->metadata.insert({{"split.no", typed(2, index++)},
                            {"split.count", typed<uint16_t>(2, 2)},
                            {"split.tensors.count", typed<int32_t>(5, 1)}});
  }
  return {header_of(llama), header_of(glm), header_of(legacy),
          join_files({first.bytes(), header_of(second)})};
}

std::vector<std::string> safetensors_seeds() {
  const std::string dense = safetensors_header({{"model.embed_tokens.weight", "F16", {4, 128}}});
  const std::string llama =
      fmt::format(R"({{{}"model_type":"llama","rope_theta":100,"rope_scaling":{}}})", kDenseConfig,
                  R"({"rope_type":"llama3","factor":8,"low_freq_factor":1,"high_freq_factor":4,)"
                  R"("original_max_position_embeddings":16})");
  return {
      join_files({llama, raw<uint64_t>(dense.size() - kFill.size()) + dense,
                  R"({"weight_map":{"model.embed_tokens.weight":"1.safetensors"}})"}),
      join_files(
          {fmt::format(R"({{{}"model_type":"qwen3_moe","rope_theta":100,"head_dim":2,{}}})",
                       kDenseConfig,
                       R"("num_experts":2,"num_experts_per_tok":1,"moe_intermediate_size":1,)"
                       R"("mlp_only_layers":[],"layer_types":["full_attention"])"),
           safetensors_header({{"model.embed_tokens.weight", "F32", {4, 128}},
                               {"model.layers.0.mlp.experts.gate_up_proj", "F16", {2, 2, 128}}})}),
      quantised_model(
          R"("model_type":"deepseek_v3","rope_theta":100,"rope_scaling":{"type":"yarn",)"
          R"("factor":4,"original_max_position_embeddings":16,"beta_fast":32,)"
          R"("mscale":1,"mscale_all_dim":1},"quantization_config":)"
          R"({"quant_method":"fp8","weight_block_size":[128,128]})",
          {{"weight", "F8_E4M3", {0, 128}}, {"weight_scale_inv", "F32", {1, 1}}}),
      quantised_model(R"("model_type":"glm_moe_dsa","rope_parameters":{"rope_theta":100},)"
                      R"("index_n_heads":1,"index_head_dim":2,"index_topk":2,"index_topk_freq":1,)"
                      R"("quantization_config":{"quant_method":"modelopt","quant_algo":"NVFP4"})",
                      {{"weight", "U8", {0, 64}},
                       {"weight_scale", "F8_E4M3", {0, 8}},
                       {"weight_scale_2", "F32", {}}}),
      quantised_model(R"("model_type":"kimi_k2","rope_theta":100,"quantization_config":)"
                      R"({"quant_method":"compressed-tensors","format":"pack-quantized",)"
                      R"("config_groups":{"0":{"weights":{"num_bits":4,"group_size":64}}}})",
                      {{"weight_packed", "I32", {0, 16}}, {"weight_scale", "BF16", {0, 2}}}),
  };
}

std::vector<std::string> tokenizer_seeds() {
  const std::string sample = "ab a<s> <t> 11 e\xCC\x81z\n\xff";
  const std::string config = R"({"added_tokens_decoder":{"9":{"content":"<u>","special":true}},)"
                             R"("bos_token":{"content":"<u>"},"add_bos_token":true})";
  const std::string added =
      R"("added_tokens":[{"id":6,"content":"<s>","special":true},)"
      R"({"id":7,"content":"<t>","lstrip":true,"rstrip":true,"normalized":true}])";
  const std::string byte_level =
      R"("normalizer":{"type":"NFC"},"pre_tokenizer":{"type":"Sequence","pretokenizers":[)"
      R"({"type":"Split","pattern":{"Regex":"(?i:'s)|[\\p{L}&&[^\\p{Han}]]+|\\s+(?!\\S)|\\d{1,3}"},)"
      R"("behavior":"Isolated"},{"type":"Digits","individual_digits":true},)"
      R"({"type":"ByteLevel","add_prefix_space":false,"use_regex":false}]},)"
      R"("decoder":{"type":"ByteLevel"},"model":{"type":"BPE","ignore_merges":true,)"
      R"("vocab":{"a":0,"b":1,"ab":2,"Ġ":3,"Ġa":4,"1":5},"merges":["a b",["Ġ","a"]]})";
  const std::string pieces =
      R"("post_processor":{"type":"TemplateProcessing","single":[{"SpecialToken":{"id":"<s>"}},)"
      R"({"Sequence":{}}],"special_tokens":{"<s>":{"ids":[6]}}},)"
      R"("model":{"byte_fallback":true,"unk_token":"?","fuse_unk":true,)"
      R"("vocab":{"a":0,"?":1,"<0x7A>":2,"▁":3,"▁a":4,"1":5},"merges":["▁ a"]})";
  const std::string metaspace =
      R"("pre_tokenizer":{"type":"Metaspace","replacement":"▁","prepend_scheme":"first"})";
  const std::string prepend =
      R"("normalizer":{"type":"Sequence","normalizers":[{"type":"Prepend","prepend":"▁"},)"
      R"({"type":"Replace","pattern":{"String":" "},"content":"▁"}]})";
  return {join_files({fmt::format("{{{},{}}}", added, byte_level), config, sample}),
          join_files({fmt::format("{{{},{},{}}}", added, metaspace, pieces), "", sample}),
          join_files({fmt::format("{{{},{},{}}}", added, prepend, pieces), config, sample}),
          join_files({"YQ== 0\nYg== 1\r\nYWI= 2\nIA== 4\n", config, sample})};
}

}  // namespace tacit::test
