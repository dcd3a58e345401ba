// A call's work on a GPU, through Triton and PyTorch. The Python side is
// tirx_triton/runtime/gpu.py; tirx_triton/backend/launcher.py knows Triton's versions.
#pragma once

#include <nanobind/stl/vector.h>

#include <memory>
#include <vector>

#include "../host/gpu.h"
#include "../host/pool.h"
#include "captures.h"
#include "tensors.h"

namespace tirx_triton {

// One reusable argument tuple for Triton's C launcher. Each kernel parameter is an object with
// 128 bytes at its end, which we fill in place.
class LauncherCall {
 public:
  explicit LauncherCall(nb::handle launcher) : launch_(launcher.attr("launch")) {
    nb::object made = launcher.attr("new_arguments")();
    arguments_ = made[0];
    shape_at_ = nb::cast<int>(launcher.attr("shape_position"));
    for (nb::handle slot : made[1]) {
      char* end = reinterpret_cast<char*>(slot.ptr()) + Py_TYPE(slot.ptr())->tp_basicsize;
      slots_.push_back(end - kTensorMapBytes);
      std::memset(slots_.back(), 0, kTensorMapBytes);  // spare slots are the scratch pointers
    }
  }

  void Launch(const KernelInfo& kernel, const LaunchConfig& config, void* stream,
              const Word* arguments) {
    for (size_t i = 0; i < kernel.param_bytes.size(); ++i) {
      if (kernel.param_bytes[i] == kTensorMapBytes) {
        std::memcpy(slots_[i], arguments, kTensorMapBytes);
      } else {
        std::memcpy(slots_[i], arguments, sizeof(Word));
      }
      arguments += WordCount(kernel.param_bytes[i]);
    }
    for (int axis = 0; axis < 3; ++axis) Update(axis, config[kGrid + axis]);
    Update(3, reinterpret_cast<Word>(stream));
    Update(5, config[kCooperative]);
    Update(6, config[kProgrammaticSerialization]);
    if (config[kBlock] != threads_ || config[kSharedBytes] != shared_bytes_) {
      Set(shape_at_, nb::make_tuple(config[kBlock] / 32, 1, config[kSharedBytes]));
      threads_ = config[kBlock];
      shared_bytes_ = config[kSharedBytes];
    }
    Checked(PyObject_Call(launch_.ptr(), arguments_.ptr(), nullptr));
  }

 private:
  void Update(int position, Word value) {
    if (leading_[position] == value) return;
    Set(position, nb::int_(value));
    leading_[position] = value;
  }

  void Set(int position, nb::object value) {
    nb::object old = nb::steal(PyTuple_GET_ITEM(arguments_.ptr(), position));
    PyTuple_SET_ITEM(arguments_.ptr(), position, value.release().ptr());
  }

  nb::object launch_, arguments_;
  std::vector<char*> slots_;
  int shape_at_;
  Word leading_[7] = {};  // the tuple starts with the grid, stream, function and two flags
  int64_t threads_ = 0, shared_bytes_ = 0;
};

struct LoadedKernel {
  explicit LoadedKernel(nb::object loaded)
      : loaded(loaded),
        launcher(loaded.attr("launcher")),
        function(reinterpret_cast<void*>(nb::cast<Word>(loaded.attr("function")))) {}

  nb::object loaded, launcher;
  GpuFunction function;
  Pool<LauncherCall> calls;
  Captures captures;
};

// What a function keeps between its calls on GPUs.
class GpuState {
 public:
  explicit GpuState(nb::object python) : python(std::move(python)) {}

  void* CurrentStream(int device) {
    if (!current_stream_.is_valid()) {
      nb::object getter = python.attr("current_stream");
      pytorch_ = TensorType::Of(python.attr("tensor_type")).api;
      current_stream_ = getter;
    }
    if (pytorch_ != nullptr) {
      void* stream = nullptr;
      if (pytorch_->current_stream(kCuda, device, &stream) != 0) throw nb::python_error();
      return stream;
    }
    nb::object stream = Checked(PyObject_CallOneArg(current_stream_.ptr(), nb::int_(device).ptr()));
    return PyLong_AsVoidPtr(stream.ptr());
  }

  LoadedKernel& Load(const Program& program, int kernel, int device) {
    size_t index = device * program.kernels.size() + kernel;
    if (index < loaded_.size() && loaded_[index]) return *loaded_[index];
    auto loaded =
        std::make_unique<LoadedKernel>(python.attr("load")(program.kernels[kernel].name, device));
    // Python may have run another thread meanwhile.
    loaded_.resize(std::max(loaded_.size(), index + 1));
    if (!loaded_[index]) loaded_[index] = std::move(loaded);
    return *loaded_[index];
  }

  // Whether a profiler such as Proton has asked Triton to report launches.
  bool HasHooks() {
    static nb::handle names[] = {PyUnicode_InternFromString("launch_enter_hook"),
                                 PyUnicode_InternFromString("launch_exit_hook")};
    if (!knobs_.is_valid()) knobs_ = python.attr("knobs");
    for (int i = 0; i < 2; ++i) {
      nb::object hook = Checked(PyObject_GetAttr(knobs_.ptr(), names[i].ptr()));
      if (hook.is_none()) continue;
      // It is one function, or a chain that keeps one list of them for life.
      if (!hook.is(chains_[i])) {
        chained_[i] = nb::getattr(hook, "calls", nb::none());
        chains_[i] = hook;
      }
      if (!PyList_Check(chained_[i].ptr()) || PyList_GET_SIZE(chained_[i].ptr()) != 0) return true;
    }
    return false;
  }

  nb::object python;

 private:
  const ExchangeApi* pytorch_ = nullptr;  // the faster way to the stream, where PyTorch has it
  nb::object current_stream_, knobs_, chains_[2], chained_[2];
  std::vector<std::unique_ptr<LoadedKernel>> loaded_;
};

class TritonDevice final : public GpuDevice {
 public:
  TritonDevice(const Program& program, GpuState& state, int index)
      : GpuDevice(program, index, state.CurrentStream(index)), state_(state) {}

  Word Allocate(int64_t bytes) override {
    workspaces_.push_back(state_.python.attr("allocate")(bytes, nb::arg("device") = index_));
    if (program_.names_streams) allocated_ = Interop("mark_stream")(index_);
    return nb::cast<Word>(workspaces_.back().attr("data_ptr")());
  }

  void Launch(int index, const LaunchConfig& config, const Word* arguments) override {
    const KernelInfo& kernel = program_.kernels[index];
    LoadedKernel& loaded = state_.Load(program_, index, index_);
    void* stream = StreamOf(config);
    if (stream != stream_ && !workspaces_.empty()) {
      Interop("lend")(workspaces_, allocated_, reinterpret_cast<Word>(stream));
    }
    loaded.captures.Note(loaded.function.handle, stream);
    nb::object report;
    if (state_.HasHooks()) report = loaded.loaded.attr("enter")(reinterpret_cast<Word>(stream));
    if (!loaded.launcher.is_none() && TritonCanLaunch(kernel, config)) {
      Lease<LauncherCall>(loaded.calls, loaded.launcher)->Launch(kernel, config, stream, arguments);
    } else {
      nb::gil_scoped_release unlocked;
      LaunchWithDriver(loaded.function.handle, kernel, config, arguments);
    }
    if (report.is_valid()) loaded.loaded.attr("exit")(report);
  }

  Word CallPacked(const std::string& name, const std::vector<PackedArg>& arguments,
                  DType result) override {
    return CallRegistered(name, arguments, result, index_, stream_);
  }

  void Poll() override { CheckSignals(); }

 private:
  GpuFunction& Function(int kernel) override {
    return state_.Load(program_, kernel, index_).function;
  }

  static bool TritonCanLaunch(const KernelInfo& kernel, const LaunchConfig& config) {
    bool plain = (config.given >> kClusterPolicy) == 0 && !config.has(kPreferredCluster) &&
                 (!config.has(kCluster) || !kernel.cluster.empty());
    bool whole_warps = config[kBlock] % 32 == 0 && config.product(kBlock) == config[kBlock];
    // Triton skips, in silence, a grid whose size overflows 32 bits.
    return plain && whole_warps && config.product(kGrid) <= INT32_MAX;
  }

  GpuState& state_;
  std::vector<nb::object> workspaces_;
  nb::object allocated_;  // an event on the current stream, after the last allocation
};

}  // namespace tirx_triton
