"""Runs in the guest, and calls the functions that Guest.call() sends, one at a time."""

import multiprocessing.connection
import os
import pathlib
import pickle
import traceback

from ..rig import build, isolation, wait_for

# As process 1 left them: they are not for the programs under test.
_INIT_VARIABLES = ("SHARED", "MODULES", "GUEST_ADDRESS", "HOST_ADDRESS")


def _describe(error):
    """pytest explains no assertion here, so the failing function's variables stand in."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return "".join([*traceback.format_exception(error),
                    *(f"  {name} = {value!r:.1000}\n" for name, value in frame.f_locals.items()),
                    *(f"--- {log.name}\n{log.read_text(errors='replace')[-8000:]}\n"
                      for log in sorted(isolation.scratch().glob("logs/*")))])


def main():
    for name in _INIT_VARIABLES:
        del os.environ[name]
    os.chdir(build.TOP)
    isolation.make_scratch()
    port = wait_for(lambda: next(pathlib.Path("/dev").glob("vport*p1"), None), "the host's port")
    host = multiprocessing.connection.Connection(os.open(port, os.O_RDWR))
    host.send((True, None))
    while True:
        request = host.recv_bytes()
        try:
            function, arguments, options = pickle.loads(request)
            host.send((True, function(*arguments, **options)))
        except BaseException as error:
            host.send((False, _describe(error)))


if __name__ == "__main__":
    main()
