#pragma once

#include <filesystem>
#include <string>

#include "checkpoint/tensor_table.h"

namespace tacit {

// A hash of every byte of every tensor, however they are spread over files. Reading them takes
// minutes, so `record` keeps each file's share under that file's stamp, and only a file with a new
// stamp is read. A record that is missing or damaged costs only that time.
std::string hash_weights(const TensorTable& tensors, const std::filesystem::path& record);

}  // namespace tacit
