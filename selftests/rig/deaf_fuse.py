"""A FUSE filesystem that reads requests and answers few, as one whose server has gone does.

Unlike a stopped daemon's, the requests that it has read cannot be killed.
"""

import os
import struct
import threading

from . import mounts

INIT, GETATTR = 26, 3
ANSWERS = {
    INIT: struct.pack("IIIIHHI40x", 7, 31, 0, 0, 0, 0, 4096),
    GETATTR: struct.pack("QII6Q10I", 100, 0, 0, 1, *[0] * 8, 0o40755, 2, 0, 0, 0, 4096, 0),
}


def _serve(device):
    try:
        while True:
            _, opcode, unique = struct.unpack_from("IIQ", os.read(device, 1 << 21))
            if answer := ANSWERS.get(opcode):
                os.write(device, struct.pack("IiQ", 16 + len(answer), 0, unique) + answer)
    except OSError:
        os.close(device)


def mount_deaf_fuse(path):
    device = os.open("/dev/fuse", os.O_RDWR)
    mounts.mount("/deaf", path, "fuse", data=f"fd={device},rootmode=40000,user_id=0,group_id=0")
    threading.Thread(target=_serve, args=[device], daemon=True).start()
