#include "base/log.h"

#include <gmock/gmock.h>

#include "base/quiet_log.h"

namespace tacit {
namespace {

using ::testing::HasSubstr;

TEST(Log, IsQuietOnlyWithinTheScope) {
  ::testing::internal::CaptureStderr();
  {
    const log::Quiet quiet;
    log::warning("dropped");
    log::error("kept");
  }
  log::info("later");
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              ::testing::AllOf(::testing::Not(HasSubstr("dropped")), HasSubstr("kept"),
                               HasSubstr("later")));
}

}  // namespace
}  // namespace tacit
