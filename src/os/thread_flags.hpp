#pragma once

#include <climits>

namespace softhca::thread_flags {

/// The shards that the thread has locked are counted, since a signal handler may lock another.
inline constexpr int kShardLocked = 1;
inline constexpr int kLockedShards = 0xff;
/// AfterUnlock has work for the thread.
inline constexpr int kHasWork = 0x100;
/// The thread may have the signals of the fault guard blocked.
inline constexpr int kUnguarded = INT_MIN;

/// What each post and poll must know about its thread. It is one word, so that the instruction
/// which notes that a shard has been locked or unlocked also tells whether there is more to do.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local int word = kUnguarded;

}  // namespace softhca::thread_flags
