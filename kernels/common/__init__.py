"""The loader, input checks and CUDA headers that all kernels share."""
