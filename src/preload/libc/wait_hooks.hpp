#pragma once

namespace softhca::preload {

/// Says whether a descriptor is that of a completion channel. A poll() on one serves the adapter.
void note_completion_channel(int descriptor, bool is_open);

}  // namespace softhca::preload
