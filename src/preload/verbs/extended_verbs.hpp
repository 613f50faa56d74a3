// The verbs that programs reach through the context's tables, and not by name. Each function here
// fills in those of one file.
#pragma once

#include "core/base/verbs.hpp"

namespace softhca::preload {

void install_domain_verbs(verbs_context& context);
void install_memory_verbs(verbs_context& context);
void install_query_verbs(verbs_context& context);
void install_queue_verbs(verbs_context& context);
void install_xrc_verbs(verbs_context& context);

}  // namespace softhca::preload
