// Objects that are costly to make, lent to one call at a time.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

namespace tirx_triton {

// For a pool that Python's global lock already guards.
struct NoMutex {
  void lock() {}
  void unlock() {}
};

template <typename T, typename Mutex = NoMutex>
struct Pool {
  std::vector<std::unique_ptr<T>> idle;
  Mutex mutex;
};

template <typename T, typename Mutex = NoMutex>
class Lease {
 public:
  template <typename... Args>
  explicit Lease(Pool<T, Mutex>& pool, const Args&... args) : pool_(pool) {
    std::lock_guard<Mutex> lock(pool.mutex);
    if (pool.idle.empty()) {
      item_ = std::make_unique<T>(args...);
    } else {
      item_ = std::move(pool.idle.back());
      pool.idle.pop_back();
    }
  }
  ~Lease() {
    std::lock_guard<Mutex> lock(pool_.mutex);
    pool_.idle.push_back(std::move(item_));
  }
  T* operator->() const { return item_.get(); }

 private:
  Pool<T, Mutex>& pool_;
  std::unique_ptr<T> item_;
};

}  // namespace tirx_triton
