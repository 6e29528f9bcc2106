#pragma once

#include "backend/cpu/context.h"

namespace tacit::cpu {

// Takes about a second, and up to 1 GB of memory meanwhile.
Ceilings measure_ceilings(const Context& context);

// Bytes a second, from reading up to a gigabyte of the file as missing experts are read.
double measure_disk_rate(const std::shared_ptr<const MappedFile>& file);

}  // namespace tacit::cpu
