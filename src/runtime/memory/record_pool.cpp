#include "runtime/memory/record_pool.hpp"

#include <cassert>
#include <span>

namespace softhca::runtime {

bool RecordPool::reserve(std::size_t count) {
  constexpr std::size_t kRecordsAtOnce = 2048;
  assert(count <= kRecordsAtOnce);
  if (free_count_ >= count) return true;
  auto* records = static_cast<Record*>(space_.allocate(kRecordsAtOnce * sizeof(Record)));
  if (records == nullptr) return false;
  for (Record& record : std::span{records, kRecordsAtOnce}) deallocate(&record, sizeof record);
  return true;
}

void* RecordPool::do_allocate(std::size_t size, std::size_t /*alignment*/) {
  if (size > sizeof(Record) || !reserve(1)) throw std::bad_alloc{};
  --free_count_;
  return std::exchange(first_free_, first_free_->next_free);
}

void RecordPool::do_deallocate(void* block, std::size_t /*size*/, std::size_t /*alignment*/) {
  first_free_ = new (block) Record{first_free_};
  ++free_count_;
}

}  // namespace softhca::runtime
