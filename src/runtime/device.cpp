#include "runtime/device.h"

#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "backend/cuda/create.h"
#include "backend/self_test.h"
#include "base/error.h"
#include "base/log.h"

namespace tacit {
namespace {

void test_gpu(const BackendOptions& options) {
  if (const std::optional reason = cuda::why_unavailable()) fail("{}", *reason);
  const bool may_round = options.int8_prefill != Int8Prefill::kOff;
  self_test(
      *cuda::create_backend({.precision = options.precision,
                             .threads = 1,
                             .cache_type = options.cache_type,
                             .deterministic = options.deterministic,
                             .int8_prefill = may_round ? Int8Prefill::kOn : Int8Prefill::kOff}));
  constexpr int kCheckedArchitecture = 90;
  if (cuda::architecture() == kCheckedArchitecture) return;
  log::info(
      "the CUDA back end has run on an sm_{} card, but for sm_{} it has been checked only in "
      "emulation; it passed its self-test here",
      kCheckedArchitecture, cuda::architecture());
}

}  // namespace

Device choose_device(Device asked, const BackendOptions& options) {
  // A wrong instruction set should be refused before a download, not after.
  if (!options.isa.empty()) create_backend({.threads = 1, .isa = options.isa});
  if (asked == Device::kCpu) return asked;
  try {
    test_gpu(options);
    return Device::kCuda;
  } catch (const Error& error) {
    if (asked == Device::kCuda) fail("--device cuda: {}", error.what());
    // Only someone who has a card wants to hear why it is not used.
    std::error_code ignored;
    if (std::filesystem::exists("/dev/nvidiactl", ignored)) {
      log::warning("running on the CPU, as the GPU cannot be used: {}", error.what());
    }
    return Device::kCpu;
  }
}

std::string take_card(int local_rank) {
  const int cards = cuda::device_count();
  if (cards == 0) return {};
  cuda::use_device(local_rank % cards);
  return cuda::pci_address(local_rank % cards);
}

bool ranks_share_gpus() {
  const char* setting = std::getenv("TACIT_SHARE_GPU");
  return setting != nullptr && std::string_view(setting) == "1";
}

std::unique_ptr<Backend> create_backend(Device device, const BackendOptions& options) {
  return device == Device::kCuda ? cuda::create_backend(options) : create_backend(options);
}

}  // namespace tacit
