// Refusals pass in silence, since middleware probes by failing. But nobody probes by connecting or
// posting, so such a refusal is explained if the program exits with a failure soon afterwards.
#pragma once

#include <string>
#include <string_view>

#include "core/errors/refusal.hpp"

namespace softhca::runtime {
class Log;
}

namespace softhca::preload {

/// "ibv_post_send failed with EINVAL: ...", and any advice.
std::string explanation_of(std::string_view verb, const Refusal& refusal);
std::string explanation_of(std::string_view call, int error, std::string_view reason);

// The name of the verb or the call is a literal. Neither of these allocates.
void keep_for_exit(const runtime::Log& log, std::string_view verb, const Refusal& refusal);
void keep_for_exit(const runtime::Log& log, std::string_view call, int error,
                   std::string_view reason);

}  // namespace softhca::preload
