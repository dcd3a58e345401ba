// The part of the CUDA driver that we use, opened at run time so that no toolkit is needed.
#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <mutex>
#include <vector>

#include "error.h"
#include "tensor_map.h"

namespace tirx_triton {

// CUlaunchAttribute.
struct LaunchAttribute {
  int32_t id;
  alignas(8) unsigned char value[64];
};

// CUlaunchConfig.
struct DriverLaunch {
  uint32_t grid[3], block[3], shared_bytes;
  void* stream;
  LaunchAttribute* attributes;
  uint32_t attribute_count;
};

class Driver {
  void* library_ = Open();

  static void* Open() {
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    if (library == nullptr) Fail("cannot open the NVIDIA driver: ", dlerror());
    return library;
  }

  template <typename... Args>
  struct Entry {
    Entry(Driver* driver, const char* name) : driver(driver), name(name) {
      call = reinterpret_cast<int (*)(Args...)>(dlsym(driver->library_, name));
      if (call == nullptr) Fail("the NVIDIA driver lacks ", name, "; CUDA 12 or later is needed");
    }
    void operator()(Args... args) const {
      if (int status = call(args...)) Fail(name, " failed: ", driver->Explain(status));
    }
    Driver* driver;
    const char* name;
    int (*call)(Args...);
  };

 public:
  static Driver& Get() {
    static Driver driver;
    return driver;
  }

  Entry<int, const char**> error_string{this, "cuGetErrorString"};
  Entry<unsigned> init{this, "cuInit"};
  Entry<int*> get_version{this, "cuDriverGetVersion"};
  Entry<int*> device_count{this, "cuDeviceGetCount"};
  Entry<int*, int, int> device_attribute{this, "cuDeviceGetAttribute"};
  Entry<void**, int> retain_context{this, "cuDevicePrimaryCtxRetain"};
  Entry<void**> current_context{this, "cuCtxGetCurrent"};
  Entry<int*> context_device{this, "cuCtxGetDevice"};
  Entry<void*> push_context{this, "cuCtxPushCurrent_v2"};
  Entry<void**> pop_context{this, "cuCtxPopCurrent_v2"};
  Entry<void**, const void*> load_module{this, "cuModuleLoadData"};
  Entry<void*> unload_module{this, "cuModuleUnload"};
  Entry<void**, void*, const char*> module_function{this, "cuModuleGetFunction"};
  Entry<int*, int, void*> function_attribute{this, "cuFuncGetAttribute"};
  Entry<void*, int, int> set_function_attribute{this, "cuFuncSetAttribute"};
  Entry<int*, void*, int, size_t> occupancy{this, "cuOccupancyMaxActiveBlocksPerMultiprocessor"};
  Entry<const DriverLaunch*, void*, void**, void**> launch{this, "cuLaunchKernelEx"};
  Entry<Word*, size_t, void*> allocate{this, "cuMemAllocAsync"};
  Entry<void*> synchronize{this, "cuStreamSynchronize"};
  Entry<void*, int*, Word*, void**, void*, void*> capture_info{this, "cuStreamGetCaptureInfo_v2"};
  Entry<void**, void*, void (*)(void*), unsigned, unsigned> create_user_object{
      this, "cuUserObjectCreate"};
  Entry<void*, void*, unsigned, unsigned> retain_user_object{this, "cuGraphRetainUserObject"};
  Entry<Word, void*> free{this, "cuMemFreeAsync"};
  Entry<TensorMap*, int, uint32_t, Word, const int64_t*, const int64_t*, const uint32_t*,
        const uint32_t*, int, int, int, int>
      encode_tiled{this, "cuTensorMapEncodeTiled"};
  int version = 0;

  struct Gpu {
    std::once_flag opened;
    void* context;
    int major, minor, multiprocessors, max_shared_bytes;
  };

  const Gpu& gpu(int index) {
    if (index < 0 || static_cast<size_t>(index) >= gpus_.size()) {
      Refuse("there is no device cuda:", index);
    }
    Gpu& gpu = gpus_[index];
    std::call_once(gpu.opened, [&] {
      retain_context(&gpu.context, index);
      device_attribute(&gpu.multiprocessors, 16, index);
      device_attribute(&gpu.major, 75, index);
      device_attribute(&gpu.minor, 76, index);
      device_attribute(&gpu.max_shared_bytes, 97, index);
    });
    return gpu;
  }

  std::string Explain(int status) const {
    const char* text = nullptr;
    error_string.call(status, &text);
    return Cat(text ? text : "unknown error", " (CUDA error ", status, ")");
  }

 private:
  Driver() {
    int count = 0;
    init(0);
    get_version(&version);
    device_count(&count);
    gpus_ = std::vector<Gpu>(count);
  }

  std::vector<Gpu> gpus_;
};

}  // namespace tirx_triton
