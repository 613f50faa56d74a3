#include "config/congestion_keys.hpp"

#include <gtest/gtest.h>

namespace softhca::congestion {
namespace {

TEST(Parameters, EachCanBeSetFromItsOwnListing) {
  const auto listing = list_parameters(Parameters::for_hardware(100e9));
  Parameters copy;
  ASSERT_NE(list_parameters(copy), listing);
  for (const auto& [name, value] : listing) EXPECT_TRUE(set_parameter(copy, name, value)) << name;
  EXPECT_EQ(list_parameters(copy), listing);
}

TEST(Parameters, AnErrorSaysWhatWouldDo) {
  Parameters parameters;
  EXPECT_EQ(set_parameter(parameters, "swift_targt", "1ms").error(),
            "'swift_targt' is not a congestion parameter; did you mean 'swift_target'?");
  EXPECT_EQ(set_parameter(parameters, "swift_target", "0us").error(),
            "'0us' is not from 1 us to 10 s");
  EXPECT_EQ(set_parameter(parameters, "swift_target", "25").error(),
            "'25' is not a time such as 500ns, 55us, 2ms, 1s or 2min");
  EXPECT_EQ(parameters.swift_target, Parameters{}.swift_target);
}

TEST(Parameters, EachHasAnUpperBound) {
  Parameters parameters;
  for (const auto& [name, value] : list_parameters(parameters)) {
    for (const char* huge : {"1e15", "1e6s", "1e6gbit"}) {
      EXPECT_FALSE(set_parameter(parameters, name, huge)) << name << " = " << huge;
    }
  }
  EXPECT_EQ(set_parameter(parameters, "dcqcn_min_rate", "1kbit").error(),
            "'1kbit' is not from 100 kb/s to 1e+04 Gb/s");
}

}  // namespace
}  // namespace softhca::congestion
