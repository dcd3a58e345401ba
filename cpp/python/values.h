// Python objects as scalars, addresses and tensors, and back.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include <vector>

#include "../host/program.h"

namespace tirx_triton {

namespace nb = nanobind;

// Takes over the result of a C API call that returns null on error.
inline nb::object Checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

inline const char* TypeName(nb::handle object) {
  return object.is_none() ? "None" : Py_TYPE(object.ptr())->tp_name;
}

// The slow paths, which are written in Python.
inline nb::object Interop(const char* name) {
  static nb::handle module = nb::module_::import_("tirx_triton.runtime.interop").release();
  return module.attr(name);
}

// DLPack 1.x's DLManagedTensorVersioned, the unversioned DLManagedTensor and DLPackExchangeAPI.
struct VersionedTensor {
  uint32_t major, minor;
  void* owner;
  void (*release)(VersionedTensor*);
  uint64_t flags;
  TensorView view;
};
struct LegacyTensor {
  TensorView view;
  void* owner;
  void (*release)(LegacyTensor*);
};
struct ExchangeApi {
  uint32_t major, minor;
  const ExchangeApi* older;
  void *allocate, *to_managed, *from_managed;
  int (*to_view)(void* object, TensorView* view);
  int (*current_stream)(int32_t device_type, int32_t device, void** stream);
};

inline const ExchangeApi* FindExchangeApi(nb::handle type) {
  static PyObject* last_type = nullptr;
  static const ExchangeApi* last_api = nullptr;
  if (type.ptr() == last_type) return last_api;
  static nb::handle name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  PyObject* capsule = _PyType_Lookup(reinterpret_cast<PyTypeObject*>(type.ptr()), name.ptr());
  if (capsule == nullptr || !PyCapsule_IsValid(capsule, "dlpack_exchange_api")) return nullptr;
  auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
  while (api != nullptr && api->major != 1) api = api->older;
  if (api == nullptr || api->to_view == nullptr) return nullptr;
  last_api = api;
  Py_XSETREF(last_type, Py_NewRef(type.ptr()));
  return api;
}

// Reads tensors through DLPack, and keeps them alive for one call.
class TensorReader {
 public:
  // False if `object` is no tensor.
  bool Read(const Param& param, nb::handle object, TensorView* view) {
    try {
      if (const ExchangeApi* api = FindExchangeApi(object.type())) {
        if (api->to_view(object.ptr(), view) != 0) throw nb::python_error();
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

inline Word ToScalar(const Param& param, nb::handle object) {
  bool wants_float = param.dtype.is_float();
  if (wants_float && PyFloat_Check(object.ptr())) {
    return EncodeFloat(param.dtype, PyFloat_AS_DOUBLE(object.ptr()));
  }
  if (!PyLong_Check(object.ptr())) {
    nb::object number = Interop("number")(object);
    if (number.is_none() || (!wants_float && PyFloat_Check(number.ptr()))) {
      RefuseArgument(param, "expected a scalar of type ", Name(param.dtype), ", got ",
                     TypeName(object));
    }
    return ToScalar(param, number);
  }
  int overflow;
  long long value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow == 0) return BindInteger(param, value);
  if (Word wide = PyLong_AsUnsignedLongLong(object.ptr()); !PyErr_Occurred()) {
    return BindInteger(param, wide);
  }
  PyErr_Clear();
  if (double real = PyLong_AsDouble(object.ptr()); wants_float && !PyErr_Occurred()) {
    return EncodeFloat(param.dtype, real);
  }
  PyErr_Clear();
  RefuseArgument(param, "expected a value that fits ", Name(param.dtype),
                 ", got an integer of more than 64 bits");
}

inline Word ToAddress(const Param& param, nb::handle object) {
  if (object.is_none()) return 0;
  nb::object address =
      PyLong_CheckExact(object.ptr()) ? nb::borrow(object) : Interop("address")(object);
  Word value = address.is_none() ? 0 : PyLong_AsUnsignedLongLong(address.ptr());
  if (address.is_none() || (value == ~Word{0} && PyErr_Occurred())) {
    PyErr_Clear();
    RefuseArgument(param, "expected a tensor, an address or None, got ",
                   address.is_none() ? TypeName(object) : "an integer that is no address");
  }
  return value;
}

inline nb::object FromScalar(DType type, Word value) {
  if (type.is_void()) return nb::none();
  if (type.is_float()) return nb::float_(DecodeFloat(type, value));
  if (type.code == kBool) return nb::bool_(value != 0);
  return type.code == kInt ? nb::int_(static_cast<int64_t>(value)) : nb::int_(value);
}

// A DLPack capsule that describes memory which it does not own.
inline nb::object ToCapsule(PackedArg argument, int32_t device_type, int32_t device) {
  struct Exported {
    LegacyTensor tensor;
    std::vector<Word> values;
  };
  auto* exported = new Exported{{}, {argument.values, argument.values + argument.count()}};
  argument.values = exported->values.data();
  exported->tensor = {argument.View(device_type, device), exported,
                      [](LegacyTensor* self) { delete static_cast<Exported*>(self->owner); }};
  return Checked(PyCapsule_New(&exported->tensor, "dltensor", [](PyObject* capsule) {
    if (!PyCapsule_IsValid(capsule, "dltensor")) return;  // a consumer has taken it
    auto* tensor = static_cast<LegacyTensor*>(PyCapsule_GetPointer(capsule, "dltensor"));
    tensor->release(tensor);
  }));
}

// Calls a function of tvm-ffi's registry. `device` is -1 for the emulator.
inline Word CallRegistered(const std::string& name, const std::vector<PackedArg>& arguments,
                           DType result, int device, void* stream) {
  nb::list values;
  for (const PackedArg& argument : arguments) {
    if (argument.kind == PackedArg::kString) {
      values.append(nb::make_tuple("value", argument.text));
    } else if (argument.kind == PackedArg::kTensor) {
      nb::object capsule = ToCapsule(argument, device < 0 ? kCpu : kCuda, std::max(device, 0));
      values.append(nb::make_tuple("tensor", capsule));
    } else {
      const char* kind = argument.dtype.code == kHandle ? "pointer" : "value";
      values.append(nb::make_tuple(kind, FromScalar(argument.dtype, argument.values[0])));
    }
  }
  nb::object value = Interop("call_packed")(name, values, device, reinterpret_cast<Word>(stream));
  if (result.is_void() || value.is_none()) return 0;
  Param expected = ResultOf(name, result);
  return result.code == kHandle ? ToAddress(expected, value) : ToScalar(expected, value);
}

inline void CheckSignals() {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace tirx_triton
