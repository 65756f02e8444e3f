"""What makes a native function a torch operator. The operators themselves are in `boxwood.ops`."""
