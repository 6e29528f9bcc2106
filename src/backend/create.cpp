#include "backend/create.h"

#include <fmt/ranges.h>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/kernels.h"
#include "backend/reference/reference_backend.h"
#include "base/error.h"

namespace tacit {

std::vector<std::string> available_isas() {
  std::vector<std::string> names;
  for (const cpu::Kernels* kernels : cpu::usable_kernels()) names.emplace_back(kernels->name);
  return names;
}

std::unique_ptr<Backend> create_backend(const BackendOptions& options) {
  if (options.isa == "reference") {
    if (options.cache_type == CacheType::kFp8) fail("the reference ops have no FP8 cache");
    return std::make_unique<ReferenceBackend>(options);
  }
  for (const cpu::Kernels* kernels : cpu::usable_kernels()) {
    if (options.isa.empty() || options.isa == kernels->name) {
      return std::make_unique<cpu::CpuBackend>(*kernels, options);
    }
  }
  fail("TACIT_ISA is \"{}\", but this processor offers only {} and reference", options.isa,
       fmt::join(available_isas(), ", "));
}

}  // namespace tacit
