// When and how the user hears of a refused call. Middleware learns what a device can do by failing,
// so such a probe is explained only if the program then fails. Any other refusal is explained
// at once.
#pragma once

#include <atomic>
#include <string>
#include <string_view>

#include "core/errors/refusal.hpp"

namespace softhca::preload {

/// The summary, where its limit came from, and what to try.
std::string explanation_of(std::string_view call, const Refusal& refusal);

/// `call` is a literal, which names a verb or a function of librdmacm. `subject` is its object, if
/// success with another would not show that the program has put things right.
void tell_of_refusal(std::string_view call, const Refusal& refusal, const void* subject = nullptr);

namespace detail {
inline constinit std::atomic<bool> has_kept_call = false;
inline constinit std::atomic<bool> has_kept_post = false;
[[gnu::cold]] void drop_refusals_of(std::string_view call, const void* subject) noexcept;
}  // namespace detail

// A call that succeeds takes back the refusals of its kind that have not been explained yet.
inline void note_success(std::string_view call, const void* subject = nullptr) {
  if (detail::has_kept_call.load(std::memory_order_relaxed)) [[unlikely]]
    detail::drop_refusals_of(call, subject);
}
inline bool has_kept_post() { return detail::has_kept_post.load(std::memory_order_relaxed); }
inline void note_successful_post(const char* verb) {
  if (has_kept_post()) [[unlikely]]
    detail::drop_refusals_of(verb, nullptr);
}
/// A QP has reached RTS, so the program has done without whatever it probed for.
void note_working_qp();

/// Keeps the refusal of a verb for latest_refused_verb().
void note_refused_verb(std::string_view verb, const Refusal& refusal);
/// A few words on a verb that this thread has just had refused, fit for a peer to read, or nothing.
std::string latest_refused_verb();

}  // namespace softhca::preload
