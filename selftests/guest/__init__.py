"""Tests that need a kernel of their own, in QEMU. docs/internals/testing.md is their guide."""

from .machine import GUEST_ADDRESS, HOST_ADDRESS, Guest

__all__ = ["GUEST_ADDRESS", "HOST_ADDRESS", "Guest"]
