// Which kernels CUDA graphs may still run. A graph does not own the modules of its kernels, so each
// gets a user object, which CUDA destroys with the last copy or instance of that graph.
#pragma once

#include <mutex>
#include <unordered_set>

#include "../host/driver.h"

namespace tirx_triton {

// Of one loaded kernel.
class Captures {
 public:
  // Before each launch. The default stream is never captured, and so costs no call of the driver.
  void Note(void* function, void* stream) {
    if (stream == nullptr) return;
    Driver& driver = Driver::Get();
    int status = 0;
    Word capture = 0;
    void *graph = nullptr, *object = nullptr;
    driver.capture_info.call(stream, &status, &capture, &graph, nullptr, nullptr);
    if (status != kActive || capture == latest_) return;
    Holds().Add(function);  // if a call below fails, the kernel stays loaded for good
    latest_ = capture;
    auto release = [](void* held) { Holds().Remove(held); };
    if (driver.create_user_object.call(&object, function, release, 1, kNoDestructorSync) == 0) {
      driver.retain_user_object.call(graph, object, 1, kMove);
    }
  }

  static bool IsInGraph(void* function) { return Holds().Has(function); }

 private:
  // Of CUstreamCaptureStatus, CUuserObject_flags and CUuserObjectRetain_flags.
  enum { kActive = 1, kNoDestructorSync = 1, kMove = 1 };

  class Functions {
   public:
    void Add(void* function) {
      std::lock_guard<std::mutex> lock(mutex_);
      held_.insert(function);
    }
    void Remove(void* function) {
      std::lock_guard<std::mutex> lock(mutex_);
      held_.erase(held_.find(function));
    }
    bool Has(void* function) {
      std::lock_guard<std::mutex> lock(mutex_);
      return held_.count(function) != 0;
    }

   private:
    std::mutex mutex_;
    std::unordered_multiset<void*> held_;
  };

  // It is never destroyed, since the driver's thread may release an object as the process ends.
  static Functions& Holds() {
    static Functions* holds = new Functions;
    return *holds;
  }

  Word latest_ = ~Word{0};  // the last capture that took a hold
};

}  // namespace tirx_triton
