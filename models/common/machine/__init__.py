"""A model of the device's memory and time, which kernels act on."""
