"""Changing the power limits and clocks of NVIDIA's and AMD's GPUs, and putting them back."""
