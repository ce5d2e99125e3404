"""usage: kept_workload.py read|write DIRECTORY

Uses a volume without end, and prints a line for each round. The reader opens all that it needs
once, and ends at the first error or wrong byte. The writer names each file that was acknowledged.
"""

import itertools
import mmap
import os
import random
import sys
import time

BLOCK, BLOCKS, NAMES = 4096, 256, 2000


def content(name, size):
    return random.Random(name).randbytes(size)


def size_of(name):
    return random.Random(name).randrange(1, 300_000)


def listed_names():
    """More than one getdents() gives."""
    return [f"{number:040}" for number in range(NAMES)]


def fill(directory):
    os.makedirs(f"{directory}/work/list")
    for name in ("open", "mapped", "relative"):
        with open(f"{directory}/work/{name}", "wb") as file:
            file.write(content(name, BLOCK * BLOCKS))
    for name in listed_names():
        os.mknod(f"{directory}/work/list/{name}", 0o644)


def entries(directory):
    """One name at a time, from one descriptor. Each pass must give every name once."""
    while True:
        seen = []
        for entry in os.scandir(directory):
            seen.append(entry.name)
            yield
        assert sorted(seen) == listed_names()


def read():
    expected = {name: content(name, BLOCK * BLOCKS) for name in ("open", "mapped", "relative")}
    opened, mapped = os.open("open", os.O_RDONLY), os.open("mapped", os.O_RDONLY)
    pages = mmap.mmap(mapped, 0, prot=mmap.PROT_READ)
    stream = entries(os.open("list", os.O_RDONLY))
    number = os.fstat(opened).st_ino
    for done in itertools.count(1):
        start = random.randrange(BLOCKS) * BLOCK
        part = slice(start, start + BLOCK)
        pages.madvise(mmap.MADV_DONTNEED)
        for fd in (opened, mapped):
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(opened, BLOCK, start) == expected["open"][part]
        assert pages[part] == expected["mapped"][part]
        with open("relative", "rb") as file:
            assert os.pread(file.fileno(), BLOCK, start) == expected["relative"][part]
        assert os.stat("open").st_ino == number
        assert len(list(itertools.islice(stream, 97))) == 97
        print("round", done, flush=True)
        time.sleep(0.01)


def write():
    for number in itertools.count():
        name = f"written-{number}"
        data = content(name, size_of(name))
        try:
            with open(name, "wb", buffering=0) as file:
                done = 0
                while done < len(data):
                    done += file.write(data[done:done + 30_000])
            print("acknowledged", name, flush=True)
        except OSError as error:
            print("failed", name, error.errno, flush=True)
        time.sleep(0.005)


if __name__ == "__main__":
    os.chdir(f"{sys.argv[2]}/work")
    {"read": read, "write": write}[sys.argv[1]]()
