"""A real CSI plugin for tests, which records its calls and misbehaves on request."""
