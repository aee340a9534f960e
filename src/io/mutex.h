// Lets tasks do something one at a time, in the order in which they asked.
#pragma once

#include "io/async.h"

namespace cloche {

class Mutex {
 public:
  // A place in the queue, and then the lock. The destructor gives up either.
  class Lock {
   public:
    explicit Lock(Mutex& mutex) : mutex_(mutex) { mutex_.queue_.push_back(this); }
    Lock(const Lock&) = delete;
    ~Lock() {
      mutex_.queue_.remove(this);
      mutex_.released_.notify();
    }

    [[nodiscard]] bool is_held() const { return mutex_.queue_.front() == this; }
    Task<> acquire() const {
      return mutex_.released_.until([this] { return is_held(); });
    }

   private:
    Mutex& mutex_;
  };

  // True if no task holds the mutex or waits for it.
  [[nodiscard]] bool is_free() const { return queue_.empty(); }
  Task<> until_free() {
    return released_.until([this] { return is_free(); });
  }

 private:
  std::list<const Lock*> queue_;
  Condition released_;
};

}  // namespace cloche
