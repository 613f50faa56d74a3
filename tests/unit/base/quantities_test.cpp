#include "core/base/quantities.hpp"

#include <gtest/gtest.h>

#include "core/base/algorithm.hpp"

namespace softhca {
namespace {

TEST(Quantities, UnitsScaleTheNumberInAnyLetterCase) {
  EXPECT_EQ(parse_duration("1.5ms"), 1500us);
  EXPECT_EQ(parse_duration("55 US"), 55us);
  EXPECT_EQ(parse_duration("2min"), 120s);
  EXPECT_EQ(parse_rate("40gbit"), 40e9);
  EXPECT_EQ(parse_rate("2.5 Mb/s"), 2.5e6);
  EXPECT_EQ(parse_size("200KB"), 200'000U);
  EXPECT_EQ(parse_size("4mib"), 4U << 20);
  EXPECT_EQ(parse_fraction("50%"), 0.5);
}

TEST(Quantities, WhatIsNotAQuantityIsRefused) {
  for (const char* text : {"", "5", "ms", "-1ms", "nanms", "infs", "1e30s", "1ms ", "1 hour"}) {
    EXPECT_FALSE(parse_duration(text)) << text;
  }
  EXPECT_FALSE(parse_fraction("101%"));
  EXPECT_FALSE(parse_rate("100MB/s")) << "bytes must not pass for bits";
}

TEST(Quantities, TheyAreWrittenInTheLargestUnitThatFits) {
  EXPECT_EQ(format_duration(1'234'567ns), "1.235 ms");
  EXPECT_EQ(format_rate(40e9), "40 Gb/s");
  EXPECT_EQ(format_size(0), "0 B");
}

TEST(Algorithms, Hc3IsRefusedAsUnpublished) {
  EXPECT_EQ(parse_algorithm("Swift"), Algorithm::kSwift);
  EXPECT_EQ(parse_algorithm("hc3").error(),
            "HC3 is unpublished, so softhca cannot implement it; choose none, dcqcn, ldcp, dip or "
            "swift");
  EXPECT_TRUE(parse_algorithm("dcqn").error().ends_with("did you mean 'dcqcn'?"));
}

}  // namespace
}  // namespace softhca
