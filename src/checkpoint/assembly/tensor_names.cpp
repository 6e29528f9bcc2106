#include "checkpoint/assembly/tensor_names.h"

#include <array>

#include "checkpoint/assembly/tensor_readers.h"

namespace tacit {

std::span<const ModuleName> usual_module_names() {
  using namespace roles;
  static constexpr auto kNames = std::to_array<ModuleName>({
      {"token_embd", kEmbedding, {"model.embed_tokens"}},
      {"output_norm", kNorms, {"model.norm"}},
      {"output", kOutput, {"lm_head"}},

      {"attn_norm", kNorms, {"input_layernorm"}},
      {"attn_q", kAttention, {"self_attn.q_proj"}},
      {"attn_k", kAttention, {"self_attn.k_proj"}},
      {"attn_v", kAttention, {"self_attn.v_proj"}},
      {"attn_q_norm", kNorms, {"self_attn.q_norm"}},
      {"attn_k_norm", kNorms, {"self_attn.k_norm"}},
      {"attn_output", kAttention, {"self_attn.o_proj"}},
      {"rope_freqs", kAttention},

      {"attn_q_a", kAttention, {"self_attn.q_a_proj"}},
      {"attn_q_a_norm", kNorms, {"self_attn.q_a_layernorm"}},
      {"attn_q_b", kAttention, {"self_attn.q_b_proj"}},
      {"attn_kv_a_mqa", kAttention, {"self_attn.kv_a_proj_with_mqa"}},
      {"attn_kv_a_norm", kNorms, {"self_attn.kv_a_layernorm"}},
      {"attn_k_b", kAttention, {"self_attn.kv_b_proj", read_key_up}, {.read = read_key_up}},
      {"attn_v_b", kAttention, {"self_attn.kv_b_proj", read_value_up}, {.read = read_value_up}},
      {kFusedKvB, kAttention},

      {"indexer.attn_q_b", kIndexer, {"self_attn.indexer.wq_b"}},
      {"indexer.attn_k", kIndexer, {"self_attn.indexer.wk"}},
      {"indexer.k_norm", kIndexer, {"self_attn.indexer.k_norm"}},
      {"indexer.proj", kIndexer, {"self_attn.indexer.weights_proj"}},

      {"ffn_norm", kNorms, {"post_attention_layernorm"}},
      {"ffn_gate", kDense, {"mlp.gate_proj"}},
      {"ffn_up", kDense, {"mlp.up_proj"}},
      {"ffn_down", kDense, {"mlp.down_proj"}},

      {"ffn_gate_inp", kRouter, {"mlp.gate"}},
      {"exp_probs_b", kRouter, {"mlp.gate.e_score_correction_bias", read_without_leaf}},
      {"ffn_gate_exps", kRoutedExperts, {"mlp.experts", read_gates}, {.read = read_gates}},
      {"ffn_up_exps", kRoutedExperts, {"mlp.experts", read_ups}, {.read = read_ups}},
      {"ffn_down_exps", kRoutedExperts, {"mlp.experts", read_downs}},
      {kFusedGateUp, kRoutedExperts},
      {"ffn_gate_shexp", kSharedExperts, {"mlp.shared_experts.gate_proj"}},
      {"ffn_up_shexp", kSharedExperts, {"mlp.shared_experts.up_proj"}},
      {"ffn_down_shexp", kSharedExperts, {"mlp.shared_experts.down_proj"}},

      {"nextn.eh_proj", kPrediction, {"eh_proj"}},
      {"nextn.enorm", kPrediction, {"enorm"}},
      {"nextn.hnorm", kPrediction, {"hnorm"}},
      {"nextn.shared_head_norm", kPrediction, {"shared_head.norm"}},
  });
  return kNames;
}

}  // namespace tacit
