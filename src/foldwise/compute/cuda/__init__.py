"""The CUDA back end: arrays are PyTorch tensors, and tapes compile to Triton kernels."""
