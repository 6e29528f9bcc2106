#include "backend/cpu/kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace tacit::cpu {

// Each is defined by one compilation of kernels/table.cpp. The features asked for below are those
// that CMakeLists.txt turns on for it.
namespace avx512_bf16 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}
namespace avx512bw {
extern const Kernels kKernels;
}
namespace avx_vnni {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace neon {
extern const Kernels kKernels;
}
namespace portable {
extern const Kernels kKernels;
}

std::vector<const Kernels*> usable_kernels() {
  std::vector<const Kernels*> usable;
#if defined(TACIT_SANITIZED_ISA)
  // Such a build has one tuned set, which was chosen for the machine that built it.
  usable.push_back(&TACIT_SANITIZED_ISA::kKernels);
#elif defined(__x86_64__)
  unsigned int unused = 0;
  unsigned int features = 0;
  __get_cpuid(1, &unused, &unused, &features, &unused);
  const bool has_avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && (features & bit_F16C) != 0;
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  const bool has_vnni = has_avx512 && __builtin_cpu_supports("avx512vnni");
  if (has_vnni && __builtin_cpu_supports("avx512bf16")) usable.push_back(&avx512_bf16::kKernels);
  if (has_vnni) usable.push_back(&avx512::kKernels);
  if (has_avx512) usable.push_back(&avx512bw::kKernels);
  if (has_avx2 && __builtin_cpu_supports("avxvnni")) usable.push_back(&avx_vnni::kKernels);
  if (has_avx2) usable.push_back(&avx2::kKernels);
#elif defined(__aarch64__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) usable.push_back(&neon::kKernels);
#endif
  usable.push_back(&portable::kKernels);
  return usable;
}

}  // namespace tacit::cpu
