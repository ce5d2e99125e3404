"""`scripts/guest e2e [PYTEST ARGUMENT...]`."""

import sys

from ..rig import build, isolation
from .e2e import run_in_guest

build.make()
# One test runs this variant, which is too slow to compile in the guest.
build.make("release")
sys.exit(isolation.call(lambda: run_in_guest(sys.argv[1:])))
