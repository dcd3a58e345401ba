"""Everything from the compiled device kernels to a running call."""
