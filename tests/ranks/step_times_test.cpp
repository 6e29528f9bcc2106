#include "ranks/step_times.h"

#include <gmock/gmock.h>

namespace tacit::ranks {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;

TEST(StepTimes, WhatARankSpendsBeyondTheLastComerIsWaiting) {
  // Rank 0 is early by 4 at the first collective, and late by 1 at the second. Rank 1 starts late.
  const std::vector<StepTimes> ranks{{.busy = 20, .collectives = {5, 2}},
                                     {.busy = 19, .collectives = {1, 3}}};
  EXPECT_THAT(split_time(ranks, 20), ElementsAre(FieldsAre(13, 3, 4), FieldsAre(15, 3, 2)));
}

}  // namespace
}  // namespace tacit::ranks
