// Objects that are costly to make, lent to one call at a time. The GIL guards the pool.
#pragma once

#include <memory>
#include <vector>

namespace tirx_triton {

template <typename T>
using Pool = std::vector<std::unique_ptr<T>>;

template <typename T>
class Lease {
 public:
  template <typename... Args>
  explicit Lease(Pool<T>& pool, const Args&... args) : pool_(pool) {
    if (pool.empty()) {
      item_ = std::make_unique<T>(args...);
    } else {
      item_ = std::move(pool.back());
      pool.pop_back();
    }
  }
  ~Lease() { pool_.push_back(std::move(item_)); }
  T* operator->() const { return item_.get(); }

 private:
  Pool<T>& pool_;
  std::unique_ptr<T> item_;
};

}  // namespace tirx_triton
