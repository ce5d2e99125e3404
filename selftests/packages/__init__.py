"""Checks of the packages that need more tools or time than CI has: scripts/check-packages."""
