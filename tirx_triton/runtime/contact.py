from tirx_triton.ptx.opcodes import Contact as Contact
