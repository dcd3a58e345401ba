// Parameters, and the checks of one tensor against its parameter.
#pragma once

#include <cstdint>
#include <string>

#include "scalar.h"

namespace tirx_triton {

// DLPack's device types.
enum DeviceType : int32_t { kCpu = 1, kCuda = 2, kCudaHost = 3, kCudaManaged = 13 };

// Laid out as DLPack's DLTensor.
struct TensorView {
  void* data;
  int32_t device_type;
  int32_t device;
  int32_t rank;
  DType dtype;
  const int64_t* shape;
  const int64_t* strides;  // in elements; null means compact
  uint64_t byte_offset;

  Word address() const { return reinterpret_cast<Word>(data) + byte_offset; }
  bool on_gpu() const { return device_type == kCuda || device_type == kCudaManaged; }
  bool on_host() const { return device_type == kCpu || device_type == kCudaHost; }
};

enum class ParamKind { kTensor, kScalar, kPointer, kTensorMap, kNone };
inline constexpr const char* kParamKindNames[] = {"tensor", "scalar", "pointer", "tensor_map",
                                                  "none"};
enum class Writes { kNo, kYes, kMaybe };
inline constexpr const char* kWritesNames[] = {"no", "yes", "maybe"};

// A tensor fills its registers with its address, its span (the elements from its lowest to its
// highest, so 0 if it is empty), its extents and its strides. Any other argument fills one.
struct Param {
  std::string name;
  ParamKind kind;
  DType dtype;  // void for a tensor that is taken as plain bytes, of any type and rank
  int rank;
  Word alignment;
  bool compact;
  Writes writes;
  int first_register;

  int registers() const { return kind == ParamKind::kTensor ? 2 + 2 * rank : 1; }
};

template <typename... Parts>
[[noreturn]] void RefuseArgument(const Param& param, const Parts&... parts) {
  Refuse("argument '", param.name, "': ", parts...);
}

template <typename Integer>
std::string TupleText(const Integer* values, int count) {
  std::string text = "(";
  for (int i = 0; i < count; ++i) {
    text += (i ? ", " : "") + std::to_string(static_cast<int64_t>(values[i]));
  }
  return text + (count == 1 ? ",)" : ")");
}

// The elements that a tensor reaches: `span` of them, from `below` before its first.
struct Reach {
  int64_t below = 0, span = 1;
  bool compact = true;

  explicit Reach(const TensorView& view) {
    int64_t dense = 1;
    for (int axis = view.rank - 1; axis >= 0; --axis) {
      int64_t extent = view.shape[axis], stride = view.strides ? view.strides[axis] : dense;
      if (extent != 1 && stride != dense) compact = false;
      span += (extent - 1) * std::abs(stride);
      if (stride < 0) below -= (extent - 1) * stride;
      dense *= extent;
    }
    if (dense == 0) {
      below = span = 0;
      compact = true;
    }
  }
};

inline int64_t Bytes(DType type, int64_t elements) {
  return (elements * type.bits * type.lanes + 7) / 8;
}

// Checks all that involves no other argument, and fills the parameter's registers.
inline void BindTensor(const Param& param, const TensorView& view, Word* registers) {
  bool as_bytes = param.dtype.is_void();
  int64_t packing = 1;  // PyTorch has fp4 only in pairs; they count twice along the last axis
  if (!as_bytes && !(view.dtype == param.dtype)) {
    bool packed = param.dtype.bits < 8 && param.dtype.lanes == 1 && view.rank > 0 &&
                  view.dtype.code == param.dtype.code && view.dtype.bits == param.dtype.bits;
    if (!packed) {
      RefuseArgument(param, "expected dtype ", Name(param.dtype), ", got ", Name(view.dtype));
    }
    packing = view.dtype.lanes;
  }
  if (!as_bytes && view.rank != param.rank) {
    RefuseArgument(param, "expected rank ", param.rank, ", got rank ", view.rank, " with shape ",
                   TupleText(view.shape, view.rank));
  }
  Reach reach(view);
  if (!reach.compact && (param.compact || (packing > 1 && view.strides[view.rank - 1] != 1))) {
    RefuseArgument(param, "expected a contiguous tensor, got strides ",
                   TupleText(view.strides, view.rank), " for shape ",
                   TupleText(view.shape, view.rank));
  }
  Word address = view.address();
  if (reach.span != 0 && view.data == nullptr) {
    RefuseArgument(param, "expected a tensor with storage, got a null data pointer");
  }
  if (reach.span != 0 && (address & (param.alignment - 1)) != 0) {
    RefuseArgument(param, "expected data aligned to ", param.alignment,
                   " bytes, got an address aligned to ", address & -address,
                   "; pass a copy, or declare a smaller align=");
  }
  Word* out = registers + param.first_register;
  out[0] = address;
  out[1] = as_bytes ? Bytes(view.dtype, reach.span) : reach.span * packing;
  int64_t dense = 1;
  for (int axis = param.rank - 1; axis >= 0; --axis) {
    bool last = axis == param.rank - 1;
    int64_t stride = view.strides ? view.strides[axis] : dense;
    out[2 + axis] = view.shape[axis] * (last ? packing : 1);
    out[2 + param.rank + axis] = stride * (last ? 1 : packing);
    dense *= view.shape[axis];
  }
}

inline constexpr int kTensorMapBytes = 128;
inline constexpr char kExpectedMap[] = "expected a tensor map's 128 bytes in host memory, got ";

// The address of a tensor map that the caller keeps in a tensor.
inline Word BindTensorMap(const Param& param, const TensorView& view) {
  if (!view.on_host()) RefuseArgument(param, kExpectedMap, "a tensor that is not on the CPU");
  Reach reach(view);
  if (!reach.compact) RefuseArgument(param, kExpectedMap, "a tensor that is not contiguous");
  int64_t bytes = Bytes(view.dtype, reach.span);
  if (bytes < kTensorMapBytes) RefuseArgument(param, kExpectedMap, "a tensor of ", bytes, " bytes");
  return view.address();
}

// Finds the one GPU that all of a call's tensors are on.
class CommonDevice {
 public:
  explicit CommonDevice(const char* cpu_advice = "") : cpu_advice_(cpu_advice) {}

  void Add(const Param& param, const TensorView& view) {
    if (!view.on_gpu()) {
      RefuseArgument(param, "expected a CUDA tensor, got ",
                     view.on_host() ? Cat("a CPU tensor", cpu_advice_)
                                    : Cat("DLPack device type ", view.device_type));
    }
    if (first_ == nullptr) {
      first_ = &param;
      index_ = view.device;
    } else if (view.device != index_) {
      RefuseArgument(param, "expected a tensor on cuda:", index_, " like '", first_->name,
                     "', got one on cuda:", view.device);
    }
  }
  int index() const { return index_; }  // -1 if there was no tensor

 private:
  const char* cpu_advice_;
  const Param* first_ = nullptr;
  int index_ = -1;
};

inline Word BindInteger(const Param& param, __int128 value) {
  if (param.dtype.is_float()) return EncodeFloat(param.dtype, static_cast<long double>(value));
  if (param.dtype.code == kBool) return value != 0;
  bool is_signed = param.dtype.code == kInt;
  __int128 end = static_cast<__int128>(1) << (param.dtype.bits - is_signed);
  if (value >= end || value < (is_signed ? -end : 0)) {
    RefuseArgument(param, "expected a value that fits ", Name(param.dtype), ", got ",
                   value < 0 ? Cat(static_cast<int64_t>(value)) : Cat(static_cast<Word>(value)));
  }
  return static_cast<Word>(value);
}

}  // namespace tirx_triton
