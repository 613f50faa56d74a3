// The verbs that only translate numbers. A program that reaches libibverbs through dlopen() sees
// none but ours, and scripts match their text, so it is the customary text.
#include <array>

#include "preload/verbs/verb.hpp"

namespace softhca::preload {
namespace {

template <std::size_t kCount>
const char* text_at(const std::array<const char*, kCount>& texts, const auto& code) {
  const auto index = static_cast<std::uint32_t>(code);
  return index < kCount ? texts[index] : "unknown";
}

struct Rate {
  int code;
  /// Of 2.5 Gb/s, or -1 if libibverbs gives none.
  int multiple;
  int megabits;
};

constexpr std::array<Rate, 23> kRates{{
    {2, 1, 2500},      {5, 2, 5000},      {3, 4, 10000},      {6, 8, 20000},    {4, 12, 30000},
    {7, 16, 40000},    {8, 24, 60000},    {9, 32, 80000},     {10, 48, 120000}, {11, -1, 14062},
    {12, -1, 56250},   {13, -1, 112500},  {14, -1, 168750},   {15, -1, 25781},  {16, -1, 103125},
    {17, -1, 206250},  {18, -1, 309375},  {19, 11, 28125},    {20, 20, 53125},  {21, 160, 425000},
    {22, 240, 637500}, {23, 320, 850000}, {24, 480, 1275000},
}};

Rate find_rate(int Rate::* field, int value) {
  const auto* found = std::ranges::find(kRates, value, field);
  return found != kRates.end() && value > 0 ? *found : Rate{IBV_RATE_MAX, -1, -1};
}

}  // namespace

SOFTHCA_VERB const char* ibv_wc_status_str(ibv_wc_status status) {
  static constexpr std::array kTexts{"success",
                                     "local length error",
                                     "local QP operation error",
                                     "local EE context operation error",
                                     "local protection error",
                                     "Work Request Flushed Error",
                                     "memory management operation error",
                                     "bad response error",
                                     "local access error",
                                     "remote invalid request error",
                                     "remote access error",
                                     "remote operation error",
                                     "transport retry counter exceeded",
                                     "RNR retry counter exceeded",
                                     "local RDD violation error",
                                     "remote invalid RD request",
                                     "aborted error",
                                     "invalid EE context number",
                                     "invalid EE context state",
                                     "fatal error",
                                     "response timeout error",
                                     "general error",
                                     "TM error",
                                     "TM software rendezvous"};
  return text_at(kTexts, status);
}

SOFTHCA_VERB const char* ibv_event_type_str(ibv_event_type type) {
  static constexpr std::array kTexts{"CQ error",
                                     "local work queue catastrophic error",
                                     "invalid request local work queue error",
                                     "local access violation work queue error",
                                     "communication established",
                                     "send queue drained",
                                     "path migrated",
                                     "path migration request error",
                                     "local catastrophic error",
                                     "port active",
                                     "port error",
                                     "LID change",
                                     "P_Key change",
                                     "SM change",
                                     "SRQ catastrophic error",
                                     "SRQ limit reached",
                                     "last WQE reached",
                                     "client reregistration",
                                     "GID table change",
                                     "WQ fatal",
                                     "Device link speed change"};
  return text_at(kTexts, type);
}

SOFTHCA_VERB const char* ibv_node_type_str(ibv_node_type type) {
  static constexpr std::array kTexts{"unknown",           "InfiniBand channel adapter",
                                     "InfiniBand switch", "InfiniBand router",
                                     "iWARP NIC",         "usNIC",
                                     "usNIC UDP",         "unspecified"};
  return text_at(kTexts, type);
}

SOFTHCA_VERB const char* ibv_port_state_str(ibv_port_state state) {
  static constexpr std::array kTexts{"no state change (NOP)", "down", "init", "armed", "active",
                                     "active defer"};
  return text_at(kTexts, state);
}

SOFTHCA_VERB int ibv_rate_to_mult(ibv_rate rate) { return find_rate(&Rate::code, rate).multiple; }
SOFTHCA_VERB int ibv_rate_to_mbps(ibv_rate rate) { return find_rate(&Rate::code, rate).megabits; }

SOFTHCA_VERB ibv_rate mult_to_ibv_rate(int multiple) {
  return static_cast<ibv_rate>(find_rate(&Rate::multiple, multiple).code);
}

SOFTHCA_VERB ibv_rate mbps_to_ibv_rate(int megabits) {
  return static_cast<ibv_rate>(find_rate(&Rate::megabits, megabits).code);
}

}  // namespace softhca::preload
