#include "ranks/link.h"

#include <gmock/gmock.h>

#include <thread>

#include "base/error.h"

namespace tacit::ranks {
namespace {

using ::testing::ElementsAre;

TEST(Message, ValuesComeBackInOrder) {
  Step tree;
  tree.add_sequence(std::vector{4, 2}, std::vector{7, 8, 9}, 15);
  tree.branch(std::vector{0, 0});
  tree.output_rows = {0, 2};
  const std::vector<std::string> words{"one", "", "three"};
  const Message message = encode(int64_t{-5}, tree, words, std::optional(3), true);

  Decoder decoder(message);
  EXPECT_EQ(decoder.take<int64_t>(), -5);
  const auto step = decoder.take<Step>();
  EXPECT_THAT(step.slots, ElementsAre(79, 32, 33));
  EXPECT_THAT(step.ancestors, ElementsAre(1, 3, 5));
  EXPECT_EQ(encode(step), encode(tree));
  EXPECT_EQ(decoder.take<std::vector<std::string>>(), words);
  EXPECT_EQ(decoder.take<std::optional<int>>(), 3);
  EXPECT_TRUE(decoder.take<bool>());
}

TEST(Message, OneThatIsCutShortIsRefused) {
  const Message whole = encode(std::vector<std::string>{"one", "two"});
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THROW(Decoder(std::span(whole).first(size)).take<std::vector<std::string>>(), Error);
  }
}

TEST(Link, CarriesMessagesOfAnySizeAndThenTellsOfItsEnd) {
  std::pair<Link, Link> ends = Link::pair();
  EXPECT_FALSE(ends.first.ready());
  const Message large(3 << 20, std::byte{7});
  std::jthread sender([&] {
    ends.second.send({});
    ends.second.send(large);
    ends.second.close();
  });
  EXPECT_EQ(ends.first.receive(), Message());
  EXPECT_TRUE(ends.first.receive() == large);
  EXPECT_EQ(ends.first.receive(), std::nullopt);
  ends.first.send(large);  // raises no SIGPIPE
}

}  // namespace
}  // namespace tacit::ranks
