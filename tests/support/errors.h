#pragma once

#include <gmock/gmock.h>

#include "base/error.h"

namespace tacit::test {

// Matches a callable that throws an Error whose message contains every one of `parts`:
//   EXPECT_THAT([&] { open(path); }, fails_with("model.gguf", "truncated"));
template <class... Parts>
auto fails_with(const Parts&... parts) {
  return ::testing::ThrowsMessage<Error>(::testing::AllOf(::testing::HasSubstr(parts)...));
}

}  // namespace tacit::test
