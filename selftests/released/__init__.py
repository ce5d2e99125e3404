"""What each release wrote and printed, which every later program must keep.

A release has a folder in DATA, which `python3 -m selftests.released` fills.
"""

from selftests.rig import build

DATA = build.TOP / "selftests/e2e/data/released"
