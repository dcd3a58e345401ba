"""Shows which kernels' PTX a change to the compiler alters."""
