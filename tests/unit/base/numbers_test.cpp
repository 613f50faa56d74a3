#include "core/base/numbers.hpp"

#include <gtest/gtest.h>

namespace softhca {
namespace {

TEST(Psn, ArithmeticWrapsAt24Bits) {
  EXPECT_EQ(Psn{0xfffffe} + 3, Psn{1});
  EXPECT_EQ(Psn{1} - 3, Psn{0xfffffe});
  EXPECT_EQ(Psn{1}.since(Psn{0xfffffe}), 3U);
}

TEST(Psn, OrderHoldsAcrossTheWrapForHalfTheSpace) {
  EXPECT_TRUE(Psn{0xffffff}.is_before(Psn{0}));
  EXPECT_FALSE(Psn{0}.is_before(Psn{0xffffff}));
  EXPECT_FALSE(Psn{5}.is_before(Psn{5}));
  EXPECT_TRUE(Psn{0}.is_before(Psn{0x800000}));
  EXPECT_FALSE(Psn{0}.is_before(Psn{0x800001}));
}

TEST(Key, IsAnIndexAboveATag) {
  EXPECT_EQ(Key(0x123456, 0x78).value(), 0x12345678U);
  EXPECT_EQ(Key{0x12345678}.index(), 0x123456U);
  EXPECT_EQ(Key{0x12345678}.tag(), 0x78);
}

}  // namespace
}  // namespace softhca
