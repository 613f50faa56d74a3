// Posting and polling under --check or --hostile. These stand in for those of data_verbs.hpp.
#pragma once

#include <span>

#include "preload/verbs/context.hpp"

namespace softhca::preload {

void install_instrumented_verbs(ibv_context_ops& operations);

/// Posts the list at `wr`, and leaves that at the request which is refused, if any. A refusal takes
/// back the earlier requests if `is_all_or_none`.
Result<> post_instrumented(QueuePair& pair, ibv_send_wr*& wr, bool is_all_or_none);

/// Returns how many completions it took. `time` gets that of the last.
std::size_t poll_instrumented(CompletionQueue& cq, std::span<ibv_wc> completions, Instant& time);

}  // namespace softhca::preload
