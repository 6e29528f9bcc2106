#include "checkpoint/assembly/quantised_matrix.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "checkpoint/assembly/coded_rows.h"
#include "checkpoint/assembly/integer_rows.h"
#include "checkpoint/stored_tensor.h"

namespace tacit {
namespace {

using Code = CodedMatrix::Code;

// Weights that no block type fits become F32, four to eight times their size, up to this many.
constexpr int64_t kMostWidenedValues = 1 << 26;

// `type` is safetensors' name for a type that is no WeightType, with `value_bytes` bytes a value.
void require_raw(const Tensor& tensor, std::string_view type, int64_t value_bytes,
                 const Shape& shape) {
  if (tensor.foreign_type != type) {
    reject_tensor(tensor, fmt::format("has the type {}, expected {}", type_name(tensor), type));
  }
  require_shape(tensor, shape);
  require_size(tensor, shape[0] * shape[1] * value_bytes);
}

Shape tile_counts(const CodedMatrix& matrix) {
  return {divide_up(matrix.rows, matrix.tile_rows), divide_up(matrix.columns, matrix.tile_columns)};
}

const Tensor& find_float_scales(const TensorTable& tensors, const std::string& name,
                                const Shape& shape) {
  const Tensor& scales = tensors.get(name, shape);
  if (block_layout(scales.type).values > 1) reject_tensor(scales, "must be of a float type");
  return scales;
}

// Some writers leave axes of length 1 out, and ModelOpt gives its blocks' scales two more.
Shape as_rows_and_columns(const Shape& scales) {
  if (scales.size() < 2) return {scales.empty() ? 1 : scales[0], 1};
  const bool padded = scales.size() == 4 && scales[1] == 1 && scales[3] == 1;
  return padded ? Shape{scales[0], scales[2]} : scales;
}

// DeepSeek's own files call them "scale".
std::string scales_name(const TensorTable& tensors, const std::string& module, const char* usual) {
  for (const char* leaf : {usual, ".weight_scale_inv", ".weight_scale", ".scale"}) {
    if (tensors.has(module + leaf)) return module + leaf;
  }
  return module + usual;
}

// Older writers have no type for E8M0.
bool holds_exponents(const Tensor& scales) {
  return scales.foreign_type == "F8_E8M0" || scales.foreign_type == "U8";
}

constexpr int64_t kMxGroup = 32;  // values that share an exponent, in the microscaling formats

// Despite its name, weight_scale_inv multiplies, as does the others' weight_scale. Its shape tells
// whether a scale is for one of the config's tiles, for the whole matrix or for a row.
void read_fp8(const TensorTable& tensors, const Quantisation& quantisation,
              const std::string& module, CodedMatrix& matrix) {
  require_raw(matrix.codes, "F8_E4M3", 1, {matrix.rows, matrix.columns});
  matrix.code = Code::kE4M3;
  const Tensor& stored = tensors.get(scales_name(tensors, module, ".weight_scale_inv"));
  const Shape& stored_shape = stored.shape;
  matrix.exponents = holds_exponents(stored);
  matrix.scales = matrix.exponents ? stored : find_float_scales(tensors, stored.name, stored_shape);
  matrix.scales.shape = as_rows_and_columns(stored_shape);

  std::vector<Shape> tiles = {{matrix.rows, matrix.columns}, {1, matrix.columns}};
  if (!quantisation.fp8_tile.empty()) tiles.insert(tiles.begin(), quantisation.fp8_tile);
  if (matrix.exponents) tiles.push_back({1, kMxGroup});
  for (const Shape& tile : tiles) {
    matrix.tile_rows = tile[0];
    matrix.tile_columns = tile[1];
    if (matrix.scales.shape != tile_counts(matrix)) continue;
    if (matrix.exponents) require_raw(matrix.scales, stored.foreign_type, 1, tile_counts(matrix));
    return;
  }
  reject_tensor(matrix.scales,
                fmt::format("has shape {}, which is not one scale for the matrix, for each of its "
                            "{} rows, or for each block that config.json states",
                            shape_text(stored_shape), matrix.rows));
}

// The type of the scales tells MXFP4 from NVFP4.
void read_fp4(const TensorTable& tensors, const std::string& module, CodedMatrix& matrix) {
  require_raw(matrix.codes, matrix.codes.foreign_type, 1,
              {matrix.rows, divide_up(matrix.columns, 2)});
  matrix.code = Code::kE2M1;
  matrix.scales = tensors.get(scales_name(tensors, module, ".weight_scale"));
  matrix.exponents = holds_exponents(matrix.scales);
  matrix.tile_columns = matrix.exponents ? kMxGroup : 16;
  require_raw(matrix.scales, matrix.exponents ? type_name(matrix.scales) : "F8_E4M3", 1,
              tile_counts(matrix));
}

// ModelOpt stores the factor of a whole NVFP4 matrix, and compressed-tensors its reciprocal.
float read_nvfp4_factor(const TensorTable& tensors, const std::string& module, bool packed) {
  if (!packed) return read_factors(tensors, module + ".weight_scale_2", 1)[0];
  const std::string name = module + ".weight_global_scale";
  const float factor = 1 / read_factors(tensors, name, 1)[0];
  if (!std::isfinite(factor)) reject_tensor(tensors.get(name), "is too small to divide by");
  return factor;
}

// The config's length of a group that cuts `columns` into `groups`, or else the one that is even.
int64_t group_length(const Quantisation& quantisation, const Tensor& codes, int64_t columns,
                     int64_t groups) {
  const std::vector<int64_t>& stated = quantisation.integer_groups;
  if (stated.empty()) {
    reject_tensor(codes, "holds integers, but config.json does not ask for INT4 or INT8");
  }
  for (const int64_t length : stated) {
    if (divide_up(columns, length) == groups) return length;
  }
  const bool is_own =
      quantisation.qweight != QweightLayout::kNone && groups > 0 && columns % groups == 0;
  return is_own ? columns / groups : stated.front();
}

// compressed-tensors' scales, [rows][groups]. Returns the length of a group.
int64_t read_row_scales(const TensorTable& tensors, const Quantisation& quantisation,
                        const std::string& module, const Tensor& codes, const Shape& shape,
                        Tensor& scales) {
  const std::string name = module + ".weight_scale";
  const int64_t groups =
      tensors.has(name) ? as_rows_and_columns(tensors.get(name).shape).back() : 0;
  const int64_t group = group_length(quantisation, codes, shape[1], groups);
  scales = find_float_scales(tensors, name, {shape[0], divide_up(shape[1], group)});
  return group;
}

int64_t words_for(int64_t fields, int bits) {
  return divide_up(fields * bits, 32);
}

void read_int4(const TensorTable& tensors, const Quantisation& quantisation,
               const std::string& module, CodedMatrix& matrix) {
  matrix.code = Code::kInt4;
  matrix.tile_columns = read_row_scales(tensors, quantisation, module, matrix.codes,
                                        {matrix.rows, matrix.columns}, matrix.scales);
  require_raw(matrix.codes, "I32", 4, {matrix.rows, words_for(matrix.columns, 4)});
}

// Whether compressed-tensors' codes are other than symmetric INT4.
bool needs_integer_rows(const TensorTable& tensors, const Quantisation& quantisation,
                        const std::string& module, const Tensor& codes, const Shape& shape) {
  if (quantisation.integer_groups.empty()) return false;
  if (codes.foreign_type == "I8") return true;
  return codes.foreign_type == "I32" &&
         (!quantisation.symmetric || tensors.has(module + ".weight_zero_point") ||
          codes.shape == Shape{shape[0], words_for(shape[1], 8)});
}

IntegerMatrix read_compressed_matrix(const TensorTable& tensors, const Quantisation& quantisation,
                                     const std::string& module, const Tensor& codes,
                                     const Shape& shape) {
  IntegerMatrix matrix{.bits = 8, .rows = shape[0], .columns = shape[1], .codes = codes};
  matrix.group = read_row_scales(tensors, quantisation, module, codes, shape, matrix.scales);
  if (codes.foreign_type == "I8") {
    matrix.layout = IntegerMatrix::Layout::kSignedRows;
    require_raw(codes, "I8", 1, shape);
  } else {
    if (codes.shape != Shape{shape[0], words_for(shape[1], 8)}) matrix.bits = 4;
    require_raw(codes, "I32", 4, {shape[0], words_for(shape[1], matrix.bits)});
  }
  const std::string zeros_name = module + ".weight_zero_point";
  if (quantisation.symmetric && !tensors.has(zeros_name)) return matrix;
  const Tensor& zeros = matrix.zeros.emplace(tensors.get(zeros_name));
  const Shape& each = matrix.scales.shape;
  zeros.foreign_type == "I8"
      ? require_raw(zeros, "I8", 1, each)
      : require_raw(zeros, "I32", 4, {words_for(each[0], matrix.bits), each[1]});
  return matrix;
}

IntegerMatrix read_qweight(const TensorTable& tensors, const Quantisation& quantisation,
                           const std::string& module, const Shape& shape) {
  using enum IntegerMatrix::Layout;
  const int64_t rows = shape[0];
  const int64_t columns = shape[1];
  IntegerMatrix matrix{.rows = rows, .columns = columns, .codes = tensors.get(module + ".qweight")};
  if (quantisation.qweight == QweightLayout::kNone) {
    reject_tensor(matrix.codes, "holds integers, but config.json does not ask for AWQ or GPTQ");
  }
  if (quantisation.qweight == QweightLayout::kAwq) {
    matrix.layout = kAwq;
    require_raw(matrix.codes, "I32", 4, {columns, words_for(rows, 4)});
  } else {
    matrix.layout = quantisation.qweight == QweightLayout::kGptq ? kGptq : kGptqLessOne;
    if (matrix.codes.shape == Shape{words_for(columns, 8), rows}) matrix.bits = 8;
    require_raw(matrix.codes, "I32", 4, {words_for(columns, matrix.bits), rows});
  }
  const std::string scales = module + ".scales";
  matrix.group = group_length(quantisation, matrix.codes, columns,
                              as_rows_and_columns(tensors.get(scales).shape).front());
  const int64_t groups = divide_up(columns, matrix.group);
  matrix.scales = find_float_scales(tensors, scales, {groups, rows});
  require_raw(matrix.zeros.emplace(tensors.get(module + ".qzeros")), "I32", 4,
              {groups, words_for(rows, matrix.bits)});
  if (tensors.has(module + ".g_idx")) {
    Tensor& order = matrix.column_groups.emplace(tensors.get(module + ".g_idx"));
    order.shape = as_rows_and_columns(order.shape);
    require_raw(order, "I32", 4, {columns, 1});
  }
  return matrix;
}

// `group` is the values in a row that share one of the scales.
Tensor unless_too_wide(Tensor tensor, const Tensor& codes, const Tensor& scales, int64_t group,
                       int64_t siblings) {
  const Shape& shape = tensor.shape;
  if (tensor.type == WeightType::kF32 && shape[0] * shape[1] > kMostWidenedValues / siblings) {
    reject_tensor(codes, fmt::format("has rows of {} values with a scale of type {} for each {}, "
                                     "which is not supported at this size; use a GGUF copy",
                                     shape[1], type_name(scales), std::min(group, shape[1])));
  }
  return tensor;
}

// Each of these changes what the codes mean.
void reject_other_schemes(const TensorTable& tensors, const std::string& module,
                          std::initializer_list<const char*> parts) {
  for (const char* part : parts) {
    if (!tensors.has(module + part)) continue;
    reject_tensor(tensors.get(module + part), "belongs to a quantisation that is not supported");
  }
}

}  // namespace

// DeepSeek's is in signed bytes.
bool is_mxfp4(const TensorTable& tensors, const Tensor& codes) {
  if (codes.foreign_type != "I8" && codes.foreign_type != "U8") return false;
  const std::string scales =
      scales_name(tensors, codes.name.substr(0, codes.name.rfind('.')), ".scale");
  return tensors.has(scales) && holds_exponents(tensors.get(scales));
}

// GPTQ and AWQ pack a zero point for each scale as they do the codes. compressed-tensors states the
// matrix's shape, in I32 or I64.
int64_t packed_integer_bits(const TensorTable& tensors, const Tensor& codes) {
  const std::string module = codes.name.substr(0, codes.name.rfind('.'));
  const auto last_extent = [&](const std::string& name) {
    return tensors.has(name) && !tensors.get(name).shape.empty() ? tensors.get(name).shape.back()
                                                                 : 0;
  };
  if (const int64_t rows = last_extent(module + ".scales"); rows > 0) {
    for (const int bits : {4, 8, 2, 3}) {
      if (last_extent(module + ".qzeros") == words_for(rows, bits)) return bits;
    }
  }
  if (last_extent(module + ".weight_shape") == 2) {
    const std::span shape = tensors.get(module + ".weight_shape").data;
    int32_t columns = 0;
    if (shape.size() >= 2 * sizeof columns)
      std::memcpy(&columns, &shape[shape.size() / 2], sizeof columns);
    if (last_extent(codes.name) == words_for(columns, 8)) return 8;
  }
  return 4;
}

Tensor read_module_matrix(const TensorTable& tensors, const Quantisation& quantisation,
                          const std::string& module, const Shape& shape, int64_t siblings) {
  const auto join = [&](const IntegerMatrix& matrix) {
    return unless_too_wide(join_integers(matrix), matrix.codes, matrix.scales, matrix.group,
                           siblings);
  };
  if (tensors.has(module + ".qweight"))
    return join(read_qweight(tensors, quantisation, module, shape));

  const bool packed = tensors.has(module + ".weight_packed");
  const std::string name = module + (packed ? ".weight_packed" : ".weight");
  const Tensor& stored = tensors.get(name);
  const std::string& type = stored.foreign_type;
  const bool fp4 = type == "U8" || is_mxfp4(tensors, stored);
  const bool integers = !fp4 && needs_integer_rows(tensors, quantisation, module, stored, shape);
  if (type != "F8_E4M3" && !fp4 && type != "I32" && !integers) return tensors.get(name, shape);

  reject_other_schemes(tensors, module, {".weight_g_idx", ".pre_quant_scale"});
  if (integers) return join(read_compressed_matrix(tensors, quantisation, module, stored, shape));
  reject_other_schemes(tensors, module, {".weight_zero_point"});
  CodedMatrix matrix{.rows = shape[0], .columns = shape[1], .codes = stored};
  if (type == "F8_E4M3") read_fp8(tensors, quantisation, module, matrix);
  if (fp4) read_fp4(tensors, module, matrix);
  if (type == "I32") read_int4(tensors, quantisation, module, matrix);
  Tensor tensor = join_codes_and_scales(matrix);
  if (fp4 && !matrix.exponents) tensor.scales = {read_nvfp4_factor(tensors, module, packed)};
  return unless_too_wide(std::move(tensor), stored, matrix.scales, matrix.tile_columns, siblings);
}

}  // namespace tacit
