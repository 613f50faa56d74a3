#include "core/base/words.hpp"

#include <array>

#include <gtest/gtest.h>

namespace softhca {
namespace {

constexpr std::array<std::string_view, 5> kKnownWords{"--link", "--log", "--timeout-scale", "run",
                                                      "demo"};

TEST(NearestWord, ForgivesEachKindOfSlip) {
  EXPECT_EQ(nearest_word("--lnk", kKnownWords), "--link");
  EXPECT_EQ(nearest_word("--linkk", kKnownWords), "--link");
  EXPECT_EQ(nearest_word("--lonk", kKnownWords), "--link");
  EXPECT_EQ(nearest_word("rnu", kKnownWords), "run");
  EXPECT_EQ(nearest_word("DEMO", kKnownWords), "demo");
  EXPECT_EQ(nearest_word("-log", kKnownWords), "--log");
}

TEST(NearestWord, CompletesAnAbbreviation) {
  EXPECT_EQ(nearest_word("--time", kKnownWords), "--timeout-scale");
}

TEST(NearestWord, PrefersTheCloserOfTwoCandidates) {
  constexpr std::array<std::string_view, 2> kSimilar{"reorders", "recorder"};
  EXPECT_EQ(nearest_word("recordes", kSimilar), "recorder");
}

TEST(NearestWord, SuggestsNothingForAnUnrelatedWord) {
  EXPECT_EQ(nearest_word("--colour", kKnownWords), std::nullopt);
  EXPECT_EQ(nearest_word("--", kKnownWords), std::nullopt);
  EXPECT_EQ(did_you_mean("", kKnownWords), "");
}

TEST(QuoteWord, ShowsControlCharactersAsText) {
  EXPECT_EQ(quote_word("a\x1b[2J\n"), "'a\\x1b[2J\\x0a'");
  EXPECT_EQ(escaped("5 µs → 𝑥"), "5 µs → 𝑥");
  // A control character of two bytes, a stray byte, an overlong form and a cut one.
  EXPECT_EQ(escaped("\xc2\x9b \xff \xc0\xaf \xe2\x86"), R"(\xc2\x9b \xff \xc0\xaf \xe2\x86)");
}

TEST(WrapWords, FillsEachLineAndLeavesALongWordWhole) {
  EXPECT_EQ(wrap_words("ab cd ef unbreakable g", 5, "> "), "ab cd\n> ef\n> unbreakable\n> g");
}

TEST(ListAlternatives, JoinsTheLastWithOr) {
  EXPECT_EQ(list_alternatives(std::span{kKnownWords}.last(1)), "demo");
  EXPECT_EQ(list_alternatives(std::span{kKnownWords}.last(3)), "--timeout-scale, run or demo");
}

}  // namespace
}  // namespace softhca
