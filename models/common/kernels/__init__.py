"""One folder for each kernel, behind the interface in `kernel.py`. docs/kernels.md says how to add one."""
