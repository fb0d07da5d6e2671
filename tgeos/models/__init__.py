"""Emulators and station forecasters. Torch tensors stay inside this package."""
