// Notices about librdmacm calls that wait for events to be acknowledged.
//
// The waiting and the acknowledging both happen inside librdmacm, where the descriptor sees
// neither. So the functions that hand out, acknowledge and wait for events are wrapped.
#pragma once

#include "core/cm/manager.hpp"

namespace softhca::preload {

/// The descriptor has destroyed an id on this thread, and the library is about to wait.
void note_id_being_destroyed(const cm::DestroyInfo& info);

}  // namespace softhca::preload
