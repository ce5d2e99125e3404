"""What a keeper costs, against the daemon's own mount. BENCH_ONLY picks among its parts."""

import concurrent.futures
import os
import signal
import threading
import time

from selftests.bench import figure, medians, ratio, seconds
from selftests.rig import Rig, proc, process
from selftests.rig.keepers import keepers, serve_webdav, wait_resumed
from selftests.rig.volumes import with_canary

MIB = 1 << 20
SIZE = 128 * MIB
ROUNDS = int(os.environ.get("BENCH_ROUNDS", 9))
FILES = int(os.environ.get("BENCH_FILES", 1_000_000))
PARTS = os.environ.get("BENCH_ONLY", "bindfs rclone pause tree").split()


def write(directory):
    block = os.urandom(MIB)
    (directory / "file").unlink(missing_ok=True)

    def whole():
        with open(directory / "file", "wb", buffering=0) as file:
            for _ in range(SIZE // MIB):
                file.write(block)

    return seconds(whole)


def read(directory):
    """Neither daemon lets the kernel keep a file's pages from one open to the next."""
    block = bytearray(MIB)

    def whole():
        with open(directory / "file", "rb", buffering=0) as file:
            assert sum(iter(lambda: file.readinto(block), 0)) == SIZE

    return seconds(whole)


def create(directory):
    names = [directory / f"small-{number}" for number in range(100)]
    return seconds(lambda: [(name.write_text("small"), name.unlink()) for name in names])


def rates(rig, name, aim, **parameters):
    volume = rig.csi.up(rig.csi.create(name, kind="fuse", parameters=parameters))
    for work, its_aim in ((write, aim), (read, aim), (create, None)):
        took = medians({"kept": lambda: work(volume.target), "own": lambda: work(volume.staged)},
                       ROUNDS)
        if its_aim:
            figure(f"{name}: {work.__name__} on its own mount", SIZE / MIB / took["own"], "MiB/s")
        ratio(f"{name}: {work.__name__} through the keeper, against that", took["own"],
              took["kept"], at_least=its_aim)
    (volume.target / "file").unlink()
    rig.csi.down(volume)


def pause(rig):
    volume, fresh = with_canary(rig, kind="fuse"), rig.csi.create("fresh", kind="fuse")
    fresh.staging.mkdir()
    plugin = rig.client(rig.plugin.socket, persistent=True)
    held = os.open(volume.target / "canary", os.O_RDONLY | os.O_DIRECT)
    deaths = iter(range(1000))

    def kept():
        wait_resumed(rig, volume, next(deaths))
        daemon, = rig.plugin.daemons(volume)
        time.sleep(0.05)
        start = time.perf_counter()
        os.kill(daemon, signal.SIGKILL)
        assert os.pread(held, 5, 0) == b"alive"
        took = time.perf_counter() - start
        assert not process.is_alive(daemon)
        time.sleep(0.05)
        return took

    def own():
        took = seconds(lambda: plugin.up(fresh))
        plugin.down(fresh)
        return took

    took = medians({"kept": kept, "own": own}, 50)
    figure("from the daemon's death to the first good read", took["kept"] * 1000, "ms")
    figure("the plugin's own stage and publish", took["own"] * 1000, "ms")
    ratio("the pause against that", took["kept"], took["own"], at_most=1.5)
    os.close(held)
    time.sleep(3)
    keeper, = keepers()
    figure("an idle keeper's private memory",
           proc.total(keeper, "smaps_rollup", r"Private_\w+") / 1024, "MiB", below=4)
    figure("the same, with the libraries that it shares",
           proc.total(keeper, "status", "VmRSS") / 1024, "MiB")
    rig.csi.down(volume)


def tree(rig):
    volume = rig.csi.up(rig.csi.create("tree", kind="fuse"))
    keeper, = keepers()
    for number in range(FILES):
        directory = f"{rig.plugin.files(volume)}/{number // 1000}"
        if number % 1000 == 0:
            os.mkdir(directory)
        os.mknod(f"{directory}/{number}")
    done = threading.Event()

    def most_descriptors():
        return max(proc.descriptors(keeper) for _ in iter(lambda: done.wait(0.05), True))

    with concurrent.futures.ThreadPoolExecutor() as pool:
        descriptors = pool.submit(most_descriptors)
        try:
            found = process.run("find", volume.target, "-type", "f", "-size", "0", "-printf", ".",
                                timeout=3600).stdout
        finally:
            done.set()
    assert len(found) == FILES
    figure(f"peak memory for a stat of each of {FILES:,} files",
           proc.total(keeper, "status", "VmHWM") / 1024, "MiB", below=32)
    figure("the most descriptors meanwhile", descriptors.result(), below=300)


with Rig() as rig:
    rig.start("--heal", "keep")
    if "bindfs" in PARTS:
        rates(rig, "bindfs", 0.5)
    if "rclone" in PARTS:
        rates(rig, "rclone", 0.8, webdav=serve_webdav(rig)[1])
    if "pause" in PARTS:
        pause(rig)
    if "tree" in PARTS:
        tree(rig)
