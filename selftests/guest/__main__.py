"""`scripts/guest e2e [PYTEST ARGUMENT...]`."""

import sys

from ..rig import build, isolation
from .e2e import run_in_guest

build.make()
sys.exit(isolation.call(lambda: run_in_guest(sys.argv[1:])))
