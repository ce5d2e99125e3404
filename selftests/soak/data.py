"""What workloads keep on a volume, and the checksums by which it is known."""

import contextlib
import hashlib
import os
import threading

from selftests.rig import wait_for

FILES = 3
GROUP = 999  # which nssup is to give every volume that asks for no other


class Data:
    """The files of one volume. With `may_die`, errors are waited out: a heal must end them."""

    def __init__(self, may_die):
        self.may_die = may_die
        self.checksums = {}
        self.lock = threading.Lock()

    def _on(self, target, action):
        """Like a workload, it holds on to the mount that it found, and to no bare directory."""
        errors = []

        def attempt():
            try:
                with contextlib.ExitStack() as stack:
                    root = os.open(target, os.O_RDONLY | os.O_DIRECTORY)
                    stack.callback(os.close, root)
                    if os.fstat(root).st_dev == target.parent.stat().st_dev:
                        raise OSError(f"nothing is mounted at {target}")
                    action(root)
                return True
            except OSError as error:
                assert self.may_die, f"data is lost at {target}: {error}"
                errors[:] = [error]
                return False

        with self.lock:
            try:
                wait_for(attempt, f"the data at {target}")
            except AssertionError as failure:
                raise failure from (errors[0] if errors else None)

    @staticmethod
    def _open(root, name, mode):
        return open(name, mode, opener=lambda path, flags: os.open(path, flags, 0o644, dir_fd=root))

    def check(self, target, group):
        def read(root):
            assert os.fstat(root).st_gid == group, f"{target} was published without its ownership"
            for name, checksum in self.checksums.items():
                with self._open(root, name, "rb") as file:
                    found = hashlib.sha256(file.read()).digest()
                assert found == checksum, f"{target / name} is not what was written"

        self._on(target, read)

    def write(self, target, random):
        name = f"data-{random.randrange(FILES)}"
        content = random.randbytes(random.randrange(1, 8192))

        def replace(root):
            with self._open(root, "draft", "wb") as file:
                file.write(content)
            os.rename("draft", name, src_dir_fd=root, dst_dir_fd=root)
            self.checksums[name] = hashlib.sha256(content).digest()

        self._on(target, replace)
