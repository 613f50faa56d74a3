#include "base/refusal.hpp"

#include <system_error>

#include <fmt/format.h>

#include "base/names.hpp"

namespace softhca {
namespace {

struct RefusalWording {
  int error;

  std::string operator()(const refusal::OverLimit& r) const {
    return fmt::format("{} is {}; the limit is {}", r.what, static_cast<std::int64_t>(r.given),
                       r.limit);
  }
  std::string operator()(const refusal::BadValue& r) const {
    constexpr std::uint64_t kLargestDecimal = 255;
    return r.given <= kLargestDecimal ? fmt::format("{} is {}; {}", r.what, r.given, r.rule)
                                      : fmt::format("{} is {:#x}; {}", r.what, r.given, r.rule);
  }
  std::string operator()(const refusal::Unsupported& r) const {
    return fmt::format("softhca does not support {}", r.what);
  }
  std::string operator()(const refusal::StaleHandle& r) const {
    return fmt::format("no {} has handle {:#x}; it was destroyed, damaged or inherited by fork",
                       r.kind, r.handle);
  }
  std::string operator()(const refusal::InUse& r) const {
    return fmt::format("the {} is still used by {} other object(s)", r.kind, r.users);
  }
  std::string operator()(const refusal::TooMany& r) const {
    return fmt::format("the device has room for {} of type {}, and all are in use", r.limit,
                       r.kind);
  }
  std::string operator()(const refusal::QueueFull& r) const {
    return fmt::format(
        "all {} slots of the {} are in use; {} of them are finished, but unsignaled or not polled",
        r.capacity, r.queue, r.finished);
  }
  std::string operator()(const refusal::WrongState& r) const {
    return fmt::format("a QP in state {} cannot {}", name_of(r.state), r.action);
  }
  std::string operator()(const refusal::BadTransition& r) const {
    return fmt::format("a QP cannot go from {} to {}", name_of(r.from), name_of(r.to));
  }
  std::string operator()(const refusal::WrongAttributes& r) const {
    std::string text = fmt::format("from {} to {}, attr_mask", name_of(r.from), name_of(r.to));
    if (r.missing != 0) text += " lacks " + attribute_names(r.missing);
    if (r.missing != 0 && r.extra != 0) text += " and";
    if (r.extra != 0) text += " must not have " + attribute_names(r.extra);
    return text;
  }
  std::string operator()(const refusal::WrongOpcode& r) const {
    return fmt::format("opcode {} ({}) cannot be posted to a {} QP", r.opcode,
                       opcode_name(r.opcode), name_of(r.type));
  }
  std::string operator()(const refusal::Inaccessible& r) const {
    return fmt::format("the {} bytes at {:#x} are not all mapped and {}", r.length, r.address,
                       r.for_writing ? "writable" : "readable");
  }
  std::string operator()(const refusal::SystemError& r) const {
    return fmt::format("cannot {}: {}", r.action, std::generic_category().message(error));
  }
};

}  // namespace

std::string describe(const Refusal& refusal) {
  return std::visit(RefusalWording{refusal.error}, refusal.reason);
}

}  // namespace softhca
