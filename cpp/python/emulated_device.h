// A call's work in the emulator. The Python side is tirx_triton/runtime/emulation.py.
#pragma once

#include <nanobind/stl/vector.h>

#include <vector>

#include "../host/machine.h"
#include "values.h"

namespace tirx_triton {

class EmulatedDevice final : public Device {
 public:
  EmulatedDevice(const Program& program, nb::handle python) : program_(program), python_(python) {}

  // Shows the emulator a tensor's memory, which it may move to align it as a GPU's allocator would.
  void Add(const Param& param, TensorView* view) {
    if (!view->on_host() && !nb::hasattr(python_, "reads_no_memory")) {
      RefuseArgument(param, "expected a CPU tensor to emulate on, got ",
                     view->on_gpu() ? "a CUDA tensor" : "one on another device");
    }
    Reach reach(*view);
    if (reach.span == 0 || view->data == nullptr) return;
    Word lowest = view->address() - Bytes(view->dtype, reach.below);
    nb::object placed = python_.attr("place")(param.name, lowest, Bytes(view->dtype, reach.span),
                                              view->address() - lowest);
    view->byte_offset += nb::cast<Word>(placed) - lowest;
  }

  void Encode(const TensorMapSpec& spec, TensorMap* map) override {
    using List = std::vector<int64_t>;
    auto encoded = nb::cast<nb::bytes>(python_.attr("encode")(
        spec.dtype, spec.address, List(spec.dims, spec.dims + spec.rank),
        List(spec.strides, spec.strides + spec.rank - 1), List(spec.box, spec.box + spec.rank),
        List(spec.element_strides, spec.element_strides + spec.rank), spec.interleave, spec.swizzle,
        spec.l2_promotion, spec.oob_fill));
    if (encoded.size() != sizeof(TensorMap)) Fail("the emulator's map is not 128 bytes");
    std::memcpy(map, encoded.c_str(), sizeof(TensorMap));
  }

  Word Allocate(int64_t bytes) override { return nb::cast<Word>(python_.attr("allocate")(bytes)); }

  void Prepare(int, const LaunchConfig&) override {}

  void Launch(int index, const LaunchConfig& config, const Word* arguments) override {
    const KernelInfo& kernel = program_.kernels[index];
    nb::list params;
    for (int bytes : kernel.param_bytes) {
      params.append(nb::bytes(reinterpret_cast<const char*>(arguments), bytes));
      arguments += WordCount(bytes);
    }
    auto shape = [&](Field field) -> nb::object {
      return nb::make_tuple(config[field], config[field + 1], config[field + 2]);
    };
    python_.attr("launch")(kernel.name, params, shape(kGrid), shape(kBlock),
                           config.has(kCluster) ? shape(kCluster) : nb::none(),
                           config[kSharedBytes], config[kCooperative] != 0,
                           config[kProgrammaticSerialization] != 0);
  }

  Word CallPacked(const std::string& name, const std::vector<PackedArg>& arguments,
                  DType result) override {
    return CallRegistered(name, arguments, result, -1, nullptr);
  }

  void Poll() override { CheckSignals(); }

 private:
  const Program& program_;
  nb::handle python_;
};

}  // namespace tirx_triton
