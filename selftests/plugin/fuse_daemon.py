"""usage: fuse_daemon.py DIRECTORY MOUNT_POINT OUTAGE_FILE

Serves the files of a flat directory. While OUTAGE_FILE exists it stays alive and answers every
request with ENOTCONN, as the client of GlusterFS does while its servers are away.
"""

import errno
import os
import stat
import struct
import sys

import kernel

LOOKUP, FORGET, GETATTR, SETATTR, OPEN, READ, WRITE, STATFS = 1, 2, 3, 4, 14, 15, 16, 17
RELEASE, FLUSH, INIT, OPENDIR, READDIR, RELEASEDIR = 18, 25, 26, 27, 28, 29
CREATE, INTERRUPT, BATCH_FORGET = 35, 36, 42
FATTR_SIZE, FOPEN_DIRECT_IO = 8, 1
HEADER_SIZE, WRITE_HEADER_SIZE, CREATE_HEADER_SIZE, LARGEST_WRITE = 40, 40, 16, 1 << 16
OPENED = struct.pack("QII", 0, FOPEN_DIRECT_IO, 0)


class Filesystem:
    """A method takes a node and the request's body, and returns the reply's. Nothing is cached."""

    def __init__(self, directory):
        self.paths = [None, os.fsencode(directory)]  # by node
        self.methods = {
            INIT: lambda *_: struct.pack("IIIIHHI40x", 7, 31, 0, 0, 0, 0, LARGEST_WRITE),
            LOOKUP: self.lookup, GETATTR: self.getattr, SETATTR: self.setattr, READ: self.read,
            WRITE: self.write, CREATE: self.create, READDIR: self.readdir, STATFS: self.statfs,
            **dict.fromkeys([OPEN, OPENDIR], lambda *_: OPENED),
            **dict.fromkeys([FLUSH, RELEASE, RELEASEDIR], lambda *_: b""),
        }

    def child(self, node, name):
        path = os.path.join(self.paths[node], name.partition(b"\0")[0])
        if path not in self.paths:
            self.paths.append(path)
        return self.paths.index(path)

    def attributes(self, node):
        found = os.stat(self.paths[node])
        return struct.pack("3Q36x7I", node, found.st_size, found.st_blocks, found.st_mode,
                           found.st_nlink, found.st_uid, found.st_gid, 0, found.st_blksize, 0)

    def lookup(self, node, name):
        child = self.child(node, name)
        return struct.pack("Q32x", child) + self.attributes(child)

    def getattr(self, node, body):
        return bytes(16) + self.attributes(node)

    def setattr(self, node, body):
        valid, size = struct.unpack_from("I12xQ", body)
        if valid & FATTR_SIZE:
            os.truncate(self.paths[node], size)
        return self.getattr(node, body)

    def create(self, node, body):
        mode, = struct.unpack_from("4xI", body)
        name = body[CREATE_HEADER_SIZE:]
        os.mknod(self.paths[self.child(node, name)], mode)
        return self.lookup(node, name) + OPENED

    def read(self, node, body):
        offset, size = struct.unpack_from("8xQI", body)
        with open(self.paths[node], "rb") as file:
            return os.pread(file.fileno(), size, offset)

    def write(self, node, body):
        offset, = struct.unpack_from("8xQ", body)
        with open(self.paths[node], "r+b") as file:
            return struct.pack("I4x", os.pwrite(file.fileno(), body[WRITE_HEADER_SIZE:], offset))

    def readdir(self, node, body):
        """One entry at a time."""
        offset, = struct.unpack_from("8xQ", body)
        names = sorted(os.listdir(self.paths[node]))
        if offset >= len(names):
            return b""
        name = names[offset]
        entry = struct.pack("QQII", self.child(node, name), offset + 1, len(name), 0)
        return entry + name + bytes(-len(name) % 8)

    def statfs(self, node, body):
        fs = os.statvfs(self.paths[node])
        return struct.pack("5Q3I28x", fs.f_blocks, fs.f_bfree, fs.f_bavail, fs.f_files, fs.f_ffree,
                           fs.f_bsize, fs.f_namemax, fs.f_frsize)

    def answer(self, opcode, node, body):
        """Returns an errno and the reply's body."""
        if opcode not in self.methods:
            return errno.ENOSYS, b""
        try:
            return 0, self.methods[opcode](node, body)
        except OSError as error:
            return error.errno, b""


def serve(device, filesystem, outage_file):
    while True:
        try:
            request = os.read(device, 2 * LARGEST_WRITE)
            opcode, unique, node = struct.unpack_from("4xIQQ", request)
            if opcode in (FORGET, BATCH_FORGET, INTERRUPT):
                continue
            if opcode != INIT and os.path.exists(outage_file):
                code, body = errno.ENOTCONN, b""
            else:
                code, body = filesystem.answer(opcode, node, request[HEADER_SIZE:])
            os.write(device, struct.pack("IiQ", 16 + len(body), -code, unique) + body)
        except FileNotFoundError:
            continue  # the request's caller was killed
        except OSError as error:
            if error.errno in (errno.ENODEV, errno.ECONNABORTED):
                return
            raise


def main(directory, mount_point, outage_file):
    device = os.open("/dev/fuse", os.O_RDWR)
    kernel.mount(directory, mount_point, "fuse",
                 data=f"fd={device},rootmode={stat.S_IFDIR:o},user_id=0,group_id=0,allow_other")
    kernel.libc("daemon", 0, 0)
    serve(device, Filesystem(directory), outage_file)


if __name__ == "__main__":
    main(*sys.argv[1:])
