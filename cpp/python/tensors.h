// Python objects as tensors.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "values.h"

namespace tirx_triton {

// DLPack 1.x's DLManagedTensorVersioned and DLPackExchangeAPI.
struct VersionedTensor {
  uint32_t major, minor;
  void* owner;
  void (*release)(VersionedTensor*);
  uint64_t flags;
  TensorView view;
};
struct ExchangeApi {
  uint32_t major, minor;
  const ExchangeApi* older;
  void *allocate, *to_managed, *from_managed;
  int (*to_view)(void* object, TensorView* view);
  int (*current_stream)(int32_t device_type, int32_t device, void** stream);
};

// A PyTorch tensor's view, and what DLPack leaves out: lazy negation and conjugation, versions, and
// the storage. PyTorch's Python bindings would add a tenth to a launch, so we call the functions
// behind them.
class PyTorch {
 public:
  static void Open() {
    nb::object addresses = Interop("pytorch_functions")();
    is_open_ = true;
    if (addresses.is_none()) return;
    nb::object keys = Interop("tracer_keys")();
    for (size_t i = 0; i < tracer_keys_.size(); ++i) tracer_keys_[i] = nb::cast<uint16_t>(keys[i]);
    size_t next = 0;
    auto take = [&](auto& function) {
      function =
          reinterpret_cast<std::decay_t<decltype(function)>>(nb::cast<Word>(addresses[next++]));
    };
    take(is_neg_);
    take(is_conj_);
    take(is_inference_);
    take(bump_version_);
    take(storage_offset_);
    take(storage_size_);
    take(is_included_);
    take(describe_);
  }

  static bool IsOpen() { return is_open_; }  // once a call has been given one of its tensors

  // False if neither torch.jit.trace nor any dispatch mode is active in this thread.
  static bool MayBeRecorded() {
    if (is_included_ == nullptr) return is_open_;
    return std::any_of(tracer_keys_.begin(), tracer_keys_.end(), is_included_);
  }

  // False if the tensor must go through Python, which can also say what is wrong with it.
  static bool Describe(nb::handle tensor, TensorView* view) {
    if (describe_ == nullptr) return false;
    try {
      describe_(Unwrap(tensor), view, /*read_only=*/false);
      return LiesInStorage(tensor, *view);
    } catch (const std::exception&) {
      return false;
    }
  }

  static bool IsNegated(nb::handle tensor) {
    return is_neg_ ? is_neg_(Unwrap(tensor)) : nb::cast<bool>(tensor.attr("is_neg")());
  }

  static bool IsConjugated(nb::handle tensor) {
    return is_conj_ ? is_conj_(Unwrap(tensor)) : nb::cast<bool>(tensor.attr("is_conj")());
  }

  static void MarkWritten(nb::handle tensor) {
    if (bump_version_ == nullptr) {
      Interop("mark_written")(tensor);
    } else if (!is_inference_(Unwrap(tensor))) {
      bump_version_(Unwrap(tensor));
    }
  }

 private:
  using Test = bool (*)(const void* tensor);
  using Action = void (*)(const void* tensor);
  using Describer = void (*)(const void* tensor, TensorView* view, bool read_only);
  using Getter = int (*)(const void* tensor, int64_t* value);

  // A view keeps its offset when its storage is freed or shrunk.
  static bool LiesInStorage(nb::handle tensor, const TensorView& view) {
    int64_t span = Reach(view).span, offset = 0, size = 0;
    storage_offset_(Unwrap(tensor), &offset);
    storage_size_(Unwrap(tensor), &size);
    bool is_allocated = view.address() != static_cast<Word>(Bytes(view.dtype, offset));
    return span == 0 || (is_allocated && Bytes(view.dtype, offset + span) <= size);
  }

  // The at::Tensor follows the object's header.
  static const void* Unwrap(nb::handle tensor) { return tensor.ptr() + 1; }

  static inline Test is_neg_, is_conj_, is_inference_;
  static inline Action bump_version_;
  static inline Getter storage_offset_, storage_size_;
  static inline bool (*is_included_)(uint16_t dispatch_key);
  static inline Describer describe_;
  static inline std::array<uint16_t, 3> tracer_keys_;
  static inline bool is_open_;
};

// How to read the objects of one Python type.
struct TensorType {
  PyObject* type = nullptr;
  const ExchangeApi* api = nullptr;
  bool is_pytorch = false;
  bool has_own_dispatch = false;  // as the fake tensors of PyTorch's tracers have

  static TensorType Of(nb::handle type) {
    for (const TensorType& known : Recent()) {
      if (known.type == type.ptr()) return known;
    }
    return Learn(type);
  }

 private:
  static std::array<TensorType, 8>& Recent();

  [[gnu::cold]] static TensorType Learn(nb::handle type) {
    nb::object facts = Interop("classify")(type);
    TensorType learnt{type.ptr(), FindApi(type), nb::cast<bool>(facts[0]),
                      nb::cast<bool>(facts[1])};
    if (learnt.is_pytorch) PyTorch::Open();
    auto& recent = Recent();
    nb::object oldest = nb::steal(recent.back().type);
    std::copy_backward(recent.begin(), recent.end() - 1, recent.end());
    type.inc_ref();
    return recent.front() = learnt;
  }

  static const ExchangeApi* FindApi(nb::handle type) {
    nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
    const char* name = "dlpack_exchange_api";
    if (!PyCapsule_IsValid(capsule.ptr(), name)) return nullptr;
    auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), name));
    while (api != nullptr && api->major != 1) api = api->older;
    return api != nullptr && api->to_view != nullptr ? api : nullptr;
  }
};

inline std::array<TensorType, 8>& TensorType::Recent() {
  static std::array<TensorType, 8> recent;
  return recent;
}

// Reads tensors through DLPack, and keeps them alive for one call.
class TensorReader {
 public:
  // False if `object` is no tensor.
  bool Read(const Param& param, nb::handle object, TensorView* view) {
    TensorType type = TensorType::Of(object.type());
    if (type.is_pytorch && PyTorch::IsNegated(object)) {
      RefuseArgument(param, "expected a tensor whose memory holds its values, got one with ",
                     "PyTorch's negative bit; pass its .resolve_neg()");
    }
    // Only a complex tensor has this bit, and only a parameter with no dtype takes one.
    if (type.is_pytorch && param.dtype.is_void() && PyTorch::IsConjugated(object)) {
      RefuseArgument(param, "expected a tensor whose memory holds its values, got one with ",
                     "PyTorch's conjugate bit; pass its .resolve_conj()");
    }
    if (type.is_pytorch && !type.has_own_dispatch && PyTorch::Describe(object, view)) return true;
    if (type.is_pytorch) {
      nb::object fault = Interop("storage_fault")(object);
      if (!fault.is_none()) RefuseArgument(param, nb::cast<std::string>(fault));
    }
    try {
      if (type.api != nullptr) {
        if (type.api->to_view(object.ptr(), view) != 0) throw nb::python_error();
        return true;
      }
      return nb::hasattr(object, "__dlpack__") && ReadCapsule(param, object, view);
    } catch (nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;
      std::string reason = nb::str(error.value()).c_str();
      RefuseArgument(param, "expected a dense tensor with storage, got a ", TypeName(object),
                     " that DLPack cannot describe: ", reason.substr(0, reason.find('\n')));
    }
  }

 private:
  bool ReadCapsule(const Param& param, nb::handle object, TensorView* view) {
    nb::object exported = Interop("export")(object);
    nb::object capsule = exported[0], dtype = exported[1];
    capsules_.push_back(capsule);  // we leave it unconsumed, so it frees the tensor itself
    if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned")) {
      auto* tensor =
          static_cast<VersionedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
      if (tensor->major != 1) RefuseArgument(param, "expected DLPack 1, got ", tensor->major);
      if ((tensor->flags & 1) != 0 && param.writes == Writes::kYes) {
        RefuseArgument(param, "expected a writable tensor, got a read-only one");
      }
      *view = tensor->view;
    } else if (PyCapsule_IsValid(capsule.ptr(), "dltensor")) {
      *view = static_cast<LegacyTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"))->view;
    } else {
      return false;
    }
    if (!dtype.is_none()) view->dtype = ParseType(nb::cast<std::string>(dtype));
    return true;
  }

  std::vector<nb::object> capsules_;
};

}  // namespace tirx_triton
