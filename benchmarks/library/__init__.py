"""What benchmarks/library_kernels.py runs."""
