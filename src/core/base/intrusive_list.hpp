#pragma once

namespace softhca {

/// Lets its owner be in one IntrusiveList at a time, without allocation. It leaves its list when
/// it is destroyed.
template <typename T>
class ListHook {
 public:
  explicit ListHook(T* owner) : owner_{owner} {}
  ListHook(const ListHook&) = delete;
  ListHook& operator=(const ListHook&) = delete;
  ~ListHook() { unlink(); }

  bool is_linked() const { return next_ != this; }

  T* owner() const { return owner_; }
  ListHook& next() const { return *next_; }

  void link_before(ListHook& other) {
    previous_ = other.previous_;
    next_ = &other;
    previous_->next_ = this;
    other.previous_ = this;
  }

  void unlink() {
    previous_->next_ = next_;
    next_->previous_ = previous_;
    next_ = previous_ = this;
  }

 private:
  T* owner_;
  ListHook* next_ = this;
  ListHook* previous_ = this;
};

/// A first-in, first-out queue of objects that it does not own.
template <typename T>
class IntrusiveList {
 public:
  bool empty() const { return !head_.is_linked(); }

  /// Does nothing if the hook is already in a list.
  void push_back(ListHook<T>& hook) {
    if (!hook.is_linked()) hook.link_before(head_);
  }

  /// Null if the list is empty.
  T* pop_front() {
    ListHook<T>& first = head_.next();
    first.unlink();
    return first.owner();
  }

  /// `action` may take its own element out of the list, and add others.
  template <typename Action>
  void for_each(Action action) {
    for (ListHook<T>* hook = &head_.next(); T* element = hook->owner();) {
      hook = &hook->next();
      action(*element);
    }
  }

  /// Moves every element to `other`, so that they can be visited while some are added again.
  void move_to(IntrusiveList& other) {
    while (!empty()) {
      ListHook<T>& first = head_.next();
      first.unlink();
      other.push_back(first);
    }
  }

 private:
  ListHook<T> head_{nullptr};
};

}  // namespace softhca
