#include "base/escapes.h"

#include <gtest/gtest.h>

namespace tacit::test {
namespace {

TEST(Escapes, OnlyAWholeEscapeIsDecoded) {
  EXPECT_EQ(percent_decode("a%2Fb%2f%C3%A9+%2541"), "a/b/é+%41");
  for (const char* text : {"", "%", "100%", "%4", "%4z", "%zz1", "%-1", "% 1"}) {
    EXPECT_EQ(percent_decode(text), text);
  }
}

TEST(Escapes, ControlCharactersAreThoseOfAscii) {
  EXPECT_FALSE(has_control_character("a é~"));
  for (const char* text : {"a\n", "\x1b[0m", "\x7f"}) EXPECT_TRUE(has_control_character(text));
}

}  // namespace
}  // namespace tacit::test
