// What the back end says about a card that it cannot serve on.

#include "backend/cuda/create.h"
#include "backend/self_test.h"
#include "cuda/emulator/emulator.h"
#include "cuda/random_model.h"
#include "models/runner.h"
#include "support/errors.h"

namespace tacit::test {
namespace {

TEST(StartUp, TheSelfTestRefusesFaultyTensorCores) {
  emulator::set_tensor_cores_faulty(true);
  EXPECT_THAT([] { self_test(*cuda::create_backend({})); }, fails_with("self-test", "emulated"));
  emulator::set_tensor_cores_faulty(false);
}

TEST(StartUp, ACardThatIsTooSmallSaysSo) {
  emulator::Card small = emulator::kSm120;
  small.memory_bytes = 1 << 20;
  emulator::use_card(small);
  const auto load = [] {
    ModelRunner(RandomModel(small_glm5_config()), cuda::create_backend({.threads = 1}), {4, 4})
        .load(10);
  };
  EXPECT_THAT(load, fails_with("not enough GPU memory"));
}

}  // namespace
}  // namespace tacit::test
