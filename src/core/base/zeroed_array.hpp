#pragma once

#include <cstdlib>
#include <memory>
#include <new>
#include <type_traits>

namespace softhca {

/// A fixed array of zeroes. Unlike a vector's, a large one's pages cost nothing until they are
/// used, which matters because programs ask for far deeper queues than they fill.
template <typename T>
class ZeroedArray {
 public:
  explicit ZeroedArray(std::size_t size)
      : items_{static_cast<T*>(std::calloc(size == 0 ? 1 : size, sizeof(T)))} {
    static_assert(std::is_trivially_destructible_v<T>);
    if (!items_) throw std::bad_alloc{};
  }

  T& operator[](std::size_t index) const { return items_.get()[index]; }

 private:
  struct Free {
    void operator()(T* items) const { std::free(items); }
  };
  std::unique_ptr<T, Free> items_;
};

}  // namespace softhca
