// Completion channels and asynchronous events.
#pragma once

#include "preload/verbs/context.hpp"

namespace softhca::preload {

// For an object that has been destroyed: drops its waiting events, and waits until the program has
// acknowledged those that it took, since it may still be following their pointers.
void settle_events(CompletionQueue& cq);
void settle_events(SharedReceiveQueue& srq);
void settle_events(QueuePair& qp);

}  // namespace softhca::preload
