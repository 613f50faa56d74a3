// Posting and polling under --check, --hostile or --trace. These are posting.hpp and polling.hpp
// with an observer.
#pragma once

#include "preload/verbs/context.hpp"

namespace softhca::preload {

void install_instrumented_verbs(ibv_context_ops& operations);

/// For ibv_wr_complete(), which posts all or none.
int post_instrumented_batch(QueuePair& pair, ibv_send_wr* wr);

/// As poll_completions().
int poll_instrumented(CompletionQueue& cq, int room, ibv_wc* completions, Instant* time);

}  // namespace softhca::preload
