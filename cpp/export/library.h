// The part of an exported library that speaks tvm-ffi. It is not built into the extension:
// export_cuda_host writes it out, followed by the cubins and the host functions.
#pragma once

#include <tvm/ffi/c_api.h>
#include <tvm/ffi/extra/c_env_api.h>

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "../host/gpu.h"

namespace tirx_triton {

// tvm-ffi's error state already says what went wrong.
struct AlreadyRaised {};

// One kernel's cubin, and its function on each GPU that has run it.
class Cubin {
 public:
  Cubin(const char* entry, const unsigned char* image) : entry_(entry), image_(image) {}

  GpuFunction& On(int device) {
    std::lock_guard<std::mutex> lock(mutex_);
    std::unique_ptr<GpuFunction>& loaded = functions_[device];
    if (!loaded) {
      void *module, *function;
      Driver::Get().load_module(&module, image_);
      Driver::Get().module_function(&function, module, entry_);
      loaded = std::make_unique<GpuFunction>(function);
    }
    return *loaded;
  }

 private:
  const char* entry_;
  const unsigned char* image_;
  std::mutex mutex_;
  std::map<int, std::unique_ptr<GpuFunction>> functions_;
};

inline TVMFFIAny FromScalar(DType type, Word value) {
  TVMFFIAny any{};
  if (type.is_float()) {
    any.type_index = kTVMFFIFloat;
    any.v_float64 = DecodeFloat(type, value);
  } else if (!type.is_void()) {
    any.type_index = type.code == kHandle ? kTVMFFIOpaquePtr
                     : type.code == kBool ? kTVMFFIBool
                                          : kTVMFFIInt;
    any.v_uint64 = value;
  }
  return any;
}

inline Word ToScalar(const Param& param, const TVMFFIAny& any) {
  if (any.type_index == kTVMFFIFloat && param.dtype.is_float()) {
    return EncodeFloat(param.dtype, any.v_float64);
  }
  if (any.type_index != kTVMFFIInt && any.type_index != kTVMFFIBool) {
    RefuseArgument(param, "expected a scalar of type ", Name(param.dtype));
  }
  // tvm-ffi's integers are signed, so the upper half of uint64 arrives as negative numbers.
  return param.dtype == DType{kUInt, 64, 1} ? any.v_uint64 : BindInteger(param, any.v_int64);
}

inline Word ToAddress(const Param& param, const TVMFFIAny& any) {
  if (any.type_index == kTVMFFINone) return 0;
  if (any.type_index != kTVMFFIOpaquePtr && any.type_index != kTVMFFIInt) {
    RefuseArgument(param, "expected a tensor, an address or None");
  }
  return any.v_uint64;
}

inline bool ToTensor(const TVMFFIAny& any, TensorView* view) {
  static_assert(sizeof(TensorView) == sizeof(DLTensor));
  if (any.type_index != kTVMFFITensor && any.type_index != kTVMFFIDLTensorPtr) return false;
  std::memcpy(static_cast<void*>(view),
              any.type_index == kTVMFFITensor ? TVMFFITensorGetDLTensorPtr(any.v_obj) : any.v_ptr,
              sizeof(DLTensor));
  return true;
}

// Works on tvm-ffi's current stream, with workspaces from the driver's stream-ordered allocator.
class LibraryDevice final : public GpuDevice {
 public:
  LibraryDevice(const Program& program, Cubin* cubins, int index)
      : GpuDevice(program, index, TVMFFIEnvGetStream(kDLCUDA, index)), cubins_(cubins) {}

  ~LibraryDevice() override {
    for (void* stream : other_streams_) driver_.synchronize.call(stream);
    for (Word workspace : workspaces_) driver_.free.call(workspace, stream_);
  }

  Word Allocate(int64_t bytes) override {
    Word address;
    driver_.allocate(&address, bytes, stream_);
    workspaces_.push_back(address);
    return address;
  }

  void Launch(int kernel, const LaunchConfig& config, const Word* arguments) override {
    if (!workspaces_.empty() && StreamOf(config) != stream_) {
      driver_.synchronize(stream_);  // the workspaces exist only in this stream's order
      other_streams_.push_back(StreamOf(config));
    }
    LaunchWithDriver(Function(kernel).handle, program_.kernels[kernel], config, arguments);
  }

  Word CallPacked(const std::string& name, const std::vector<PackedArg>& arguments,
                  DType type) override {
    std::vector<TensorView> tensors(arguments.size());
    std::vector<TVMFFIAny> values(arguments.size());
    for (size_t i = 0; i < arguments.size(); ++i) {
      const PackedArg& argument = arguments[i];
      if (argument.kind == PackedArg::kScalar) {
        values[i] = FromScalar(argument.dtype, argument.values[0]);
      } else if (argument.kind == PackedArg::kString) {
        values[i].type_index = kTVMFFIRawStr;
        values[i].v_c_str = argument.text.c_str();
      } else {
        tensors[i] = argument.View(kCuda, index_);
        values[i].type_index = kTVMFFIDLTensorPtr;
        values[i].v_ptr = &tensors[i];
      }
    }
    TVMFFIByteArray key{name.data(), name.size()};
    TVMFFIObjectHandle function = nullptr;
    if (TVMFFIFunctionGetGlobal(&key, &function) != 0) throw AlreadyRaised();
    if (function == nullptr) Fail("call_packed: no function is registered as '", name, "'");
    TVMFFIAny result{};
    int status = TVMFFIFunctionCall(function, values.data(), values.size(), &result);
    TVMFFIObjectDecRef(function);
    if (status != 0) throw AlreadyRaised();
    if (result.type_index >= kTVMFFIStaticObjectBegin) TVMFFIObjectDecRef(result.v_obj);
    if (type.is_void() || result.type_index == kTVMFFINone) return 0;
    Param expected = ResultOf(name, type);
    return type.code == kHandle ? ToAddress(expected, result) : ToScalar(expected, result);
  }

 private:
  GpuFunction& Function(int kernel) override { return cubins_[kernel].On(index_); }

  Cubin* cubins_;
  std::vector<Word> workspaces_;
  std::vector<void*> other_streams_;
};

// Returns the index of the tensors' GPU, or -1.
inline int Bind(const Program& program, const TVMFFIAny* arguments, Word* registers) {
  CommonDevice common;
  for (const Param& param : program.params) {
    const TVMFFIAny& any = *arguments++;
    Word& value = registers[param.first_register];
    TensorView view;
    bool is_tensor = ToTensor(any, &view);
    switch (param.kind) {
      case ParamKind::kTensor:
        if (!is_tensor) RefuseArgument(param, "expected a tensor");
        common.Add(param, view);
        BindTensor(param, view, registers);
        break;
      case ParamKind::kScalar:
        value = ToScalar(param, any);
        break;
      case ParamKind::kPointer:
        if (is_tensor) common.Add(param, view);
        value = is_tensor ? view.address() : ToAddress(param, any);
        break;
      case ParamKind::kTensorMap:
        value = is_tensor ? BindTensorMap(param, view) : ToAddress(param, any);
        break;
      case ParamKind::kNone:
        if (any.type_index != kTVMFFINone) RefuseArgument(param, "expected None");
        value = 0;
        break;
    }
  }
  return common.index();
}

class Exported {
 public:
  Exported(const StoredFunction& stored, std::vector<KernelInfo> kernels, Cubin* cubins)
      : program_(stored, std::move(kernels)), cubins_(cubins) {}

  int Call(const TVMFFIAny* arguments, int32_t count, TVMFFIAny* result) noexcept {
    try {
      program_.CheckCount(count);
      Lease<Machine, std::mutex> machine(machines_, program_);
      int index = Bind(program_, arguments, machine->registers());
      if (index < 0 && Driver::Get().context_device.call(&index) != 0) index = 0;
      LibraryDevice device(program_, cubins_, index);
      *result = FromScalar(program_.result, machine->Run(device));
      return 0;
    } catch (const Error& error) {
      TVMFFIErrorSetRaisedFromCStr(error.kind == kArgumentError ? "ValueError" : error.kind.c_str(),
                                   Cat(program_.name, "(): ", error.what()).c_str());
    } catch (const std::exception& error) {
      TVMFFIErrorSetRaisedFromCStr("RuntimeError", error.what());
    } catch (AlreadyRaised) {
    }
    return -1;
  }

 private:
  const Program program_;
  Cubin* cubins_;
  Pool<Machine, std::mutex> machines_;
};

}  // namespace tirx_triton
