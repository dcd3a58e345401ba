"""What a user of NVIDIA's tracer runs: python profiled_script.py OUTPUT_DIR"""

import sys

from tvm_tirx.backend.cuda import iket


def main():
    import torch  # only here, since the process that starts the tracer needs none of these
    from iket_kernels import all_six, all_six_arguments

    import tirx_triton

    for extra_names, option in ((0, False), (30, "nvidia")):  # iket.run makes False "nvidia" too
        kernel = tirx_triton.compile(all_six.specialize(EXTRA_NAMES=extra_names), iket=option)
        *tensors, trips = all_six_arguments()
        kernel(*(tensor.cuda() for tensor in tensors), trips)
    torch.cuda.synchronize()


if __name__ == "__main__":
    iket.run(main, output_dir=sys.argv[1], postprocess="json")
