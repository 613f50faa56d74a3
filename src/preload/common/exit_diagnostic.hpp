// Refusals pass in silence, since middleware probes by failing. But nobody probes by connecting or
// posting, so such a refusal is explained if the program exits with a failure soon afterwards.
#pragma once

#include <string>
#include <string_view>

#include "core/errors/refusal.hpp"
#include "runtime/observe/log.hpp"

namespace softhca::preload {

/// "ibv_post_send failed with EINVAL: ..."
std::string summary_of(std::string_view call, const Refusal& refusal);
/// The same, and any advice.
std::string explanation_of(std::string_view call, const Refusal& refusal);

/// `call` is a literal, which names a verb or a function of librdmacm.
void keep_for_exit(const runtime::Log& log, std::string_view call, const Refusal& refusal);

}  // namespace softhca::preload
