"""The vendor libraries as submissions: what each board's kernels are measured against."""
