"""The plain kernels of `gpu_counts` on a real card, where they are the rival if torchvision has no such operator."""
