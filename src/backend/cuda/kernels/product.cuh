#pragma once

#include "backend/cuda/kernels/fours.cuh"
#include "backend/cuda/kernels/product.h"

// What the product kernels share. In each, blockIdx.y picks the rows and blockIdx.z the head.
namespace tacit::cuda {

inline dim3 product_blocks(const Product& product, int64_t along_outputs, int block_rows) {
  const int row_blocks = (product.rows + block_rows - 1) / block_rows;
  const int groups = product.group_count + (product.shared_rows > 0 ? 1 : 0);
  return blocks(along_outputs, groups > 0 ? groups : row_blocks, product.heads);
}

// The rows that a block multiplies, and the matrix that they use.
class BlockRows {
 public:
  struct Found {
    ExpertGroup group;
    uint64_t members;
  };

  __device__ __forceinline__ BlockRows(const Product& product, const Found& found)
      : product_(product), group_(found.group), members_(found.members) {}

  // For experts this has to wait for the routing. Otherwise the caller waits, having asked for its
  // first weights. A product by expert lets the next kernel start only once it has waited, so that
  // one may read the routing at once.
  __device__ __forceinline__ BlockRows(const Product& product, int block_rows) : product_(product) {
    if (is_shared(product)) {
      group_ = shared_group(product).group;
      members_ = shared_group(product).members;
    } else if (product.experts != nullptr) {
      wait_for_earlier_kernels();
      find_group();
    } else if (product.groups != nullptr) {
      wait_for_earlier_kernels();
      group_ = product.groups[blockIdx.y];
    } else {
      const int first = static_cast<int>(blockIdx.y) * block_rows;
      group_ = {head(), first, std::min(block_rows, product.rows - first)};
    }
  }

  // Its blocks come first, as they can fetch their weights while the routing runs.
  static __device__ __forceinline__ bool is_shared(const Product& product) {
    return product.shared_rows > 0 && blockIdx.y == 0;
  }

  static __device__ __forceinline__ Found shared_group(const Product& product) {
    return {{0, 0, product.shared_rows}, ~uint64_t{0}};
  }

  // Of any other block, where the choices are unsorted.
  static __device__ __forceinline__ int own_choice(const Product& product) {
    return static_cast<int>(blockIdx.y) - (product.shared_rows > 0 ? 1 : 0);
  }

  __device__ __forceinline__ Found found() const { return {group_, members_}; }
  __device__ __forceinline__ int matrix() const { return group_.matrix; }
  __device__ __forceinline__ int first() const { return group_.first; }
  __device__ __forceinline__ int count() const { return group_.count; }

  // Past the last row, the last row again. Its results there are never stored.
  template <class Value>
  __device__ __forceinline__ const Value* input(int index) const {
    const Staged& in = product_.in;
    const int row = output_row(std::min(index, count() - 1));
    return static_cast<const Value*>(in.data) +
           (is_shared(product_) ? row : row / product_.choices_per_input) * in.stride +
           int64_t{head()} * in.head_stride;
  }

  __device__ __forceinline__ float factor(const Target& target) const {
    return target.weights.factors != nullptr ? target.weights.factors[matrix()] : 1.0F;
  }

  __device__ __forceinline__ int output_row(int index) const {
    if (product_.experts != nullptr) return nth_set_bit(members_, index);
    const int place = group_.first + index;
    return product_.groups != nullptr ? product_.choices[place] : place;
  }

 private:
  static __device__ __forceinline__ int head() { return static_cast<int>(blockIdx.z); }

  __device__ __forceinline__ void find_group() {
    const auto expert_of = [&](int choice) {
      return choice < product_.group_count ? product_.experts[choice] : -1;
    };
    const int own = own_choice(product_);
    const int expert = expert_of(own);
    const int early = expert_of(lane_index());
    const int late = expert_of(kLanes + lane_index());
    members_ = __ballot_sync(kWholeWarp, early == expert) |
               uint64_t{__ballot_sync(kWholeWarp, late == expert)} << kLanes;
    const bool starts =
        expert >= 0 && expert < product_.expert_end && nth_set_bit(members_, 0) == own;
    group_ = {expert, 0, starts ? __popcll(members_) : 0};
  }

  const Product& product_;
  ExpertGroup group_;
  uint64_t members_ = 0;  // of a group of unsorted choices
};

// The comparisons keep a NaN, which fminf() would hide.
__device__ __forceinline__ float gate_value(float gate, float up, const Activation& activation) {
  const auto [limit, alpha, up_bias] = activation;
  if (gate > limit) gate = limit;
  if (fabsf(up) > limit) up = copysignf(limit, up);
  return gate / (1 + expf(-alpha * gate)) * (up + up_bias);
}

// Finishes and stores up to four neighbouring outputs of a target, row after row.
class Results {
 public:
  __device__ __forceinline__ Results(const Product& product, const BlockRows& block, int target,
                                     int output, int most = 4)
      : product_(product),
        target_(product.targets[target]),
        output_(output),
        width_(std::min(target_.weights.outputs - output, most)),
        factor_(block.factor(target_)),
        up_factor_(product.gated ? block.factor(product.targets[target + 1]) : 1),
        bias_(target_.bias != nullptr ? load_four(target_.bias + output, width_, 0) : float4{}),
        out_(in_head(target_.out)),
        staged_(in_head(target_.staged)) {}

  __device__ __forceinline__ bool is_empty() const { return width_ <= 0; }

  // Whether store_plainly() will do, as it does for most of a prompt's products.
  __device__ __forceinline__ bool is_plain() const {
    return !product_.gated && product_.row_gates == nullptr && target_.staged.data == nullptr &&
           is_one_access(static_cast<const float*>(out_.data), width_) && out_.stride % 4 == 0;
  }

  __device__ __forceinline__ void store_plainly(int row, float4 sums) const {
    auto* out = reinterpret_cast<float4*>(static_cast<float*>(out_.data) + row * out_.stride);
    const float4 values = add_fours(scale_four(sums, factor_), bias_);
    if (target_.accumulate) return add_in_memory(out, values);
    *out = values;
  }

  // sums_of(1) is the up matrix's, for a gated target. The thread with such a row's last output
  // also pads the row.
  template <class SumsOf>
  __device__ __forceinline__ void store(int row, const SumsOf& sums_of) const {
    float4 values = scale_four(sums_of(0), factor_);
    if (product_.gated) {
      values = map_four(values, scale_four(sums_of(1), up_factor_), [&](float gate, float up) {
        return gate_value(gate, up, product_.activation);
      });
    }
    values = add_fours(values, bias_);
    if (product_.row_gates != nullptr) {
      values = scale_four(values, sigmoid(product_.row_gates[row * product_.row_gate_stride]));
    }
    if (target_.out.data != nullptr) {
      float* out = static_cast<float*>(out_.data) + row * out_.stride;
      target_.accumulate ? accumulate_four(out, width_, values)
                         : store_four(out, width_, 0, values);
    }
    if (target_.staged.data == nullptr) return;
    store_four(staged_.from_row(row), width_, 0, values);
    if (!product_.gated || output_ + width_ < target_.weights.outputs) return;
#pragma unroll 1
    for (int padded = width_; output_ + padded < staged_.head_stride; ++padded) {
      store_staged(staged_, row, 0, padded, 0);
    }
  }

 private:
  __device__ __forceinline__ Staged in_head(const Staged& rows) const {
    return rows.data == nullptr ? rows
                                : rows.from_value(int64_t{blockIdx.z} * rows.head_stride + output_);
  }

  const Product& product_;
  const Target& target_;
  int output_;
  int width_;
  float factor_;
  float up_factor_;
  float4 bias_;
  Staged out_;
  Staged staged_;
};

}  // namespace tacit::cuda
