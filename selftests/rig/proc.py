"""What /proc tells of one process."""

import os
import pathlib
import re


def total(pid, file, fields):
    """The sum of a file's `Name: number` lines; `fields` is a pattern for the names."""
    text = pathlib.Path(f"/proc/{pid}/{file}").read_text()
    return sum(map(int, re.findall(rf"^(?:{fields}):\s+(\d+)", text, re.MULTILINE)))


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def _stat_fields(pid):
    """Those after the command's name."""
    return pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def state(pid):
    return _stat_fields(pid)[0]


def cpu_seconds(pid):
    """With that of the children that it has reaped."""
    return sum(map(int, _stat_fields(pid)[11:15])) / os.sysconf("SC_CLK_TCK")


def memory_holds(pid, needle):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in pathlib.Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            # Larger mappings are a sanitizer's shadow.
            if " rw-p " in line and end - start < 64 << 20:
                memory.seek(start)
                if needle in memory.read(end - start):
                    return True
    return False
