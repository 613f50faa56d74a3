#pragma once

namespace softhca::preload {

/// dlopen() as it is without us: a name of libibverbs gives the stock library.
void* real_dlopen(const char* name, int flags);

}  // namespace softhca::preload
