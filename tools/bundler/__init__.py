"""From a Python entry, its local modules and their CUDA files to one readable file."""
