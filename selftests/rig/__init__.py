"""The harness of the end-to-end tests and benchmarks.

docs/internals/writing-tests.md is its guide.
"""

import os

# gRPC's fork handlers can deadlock when a program is started while a call is running.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

from .client import Client, Volume, refused  # noqa: E402
from .process import run, run_as  # noqa: E402
from .rig import Rig  # noqa: E402
from .wait import wait_for  # noqa: E402

__all__ = ["Client", "Rig", "Volume", "refused", "run", "run_as", "wait_for"]
