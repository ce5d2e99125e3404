"""A publish under `--ownership-method map` beside kubelet's walk, and the cost of using a map.

A publish is timed at the caller, so it includes the test plugin's bind. Each has a group that the
tree has never had. Work is done on cached files, where a map's share is largest: through a mapped
target, and through a plain one of the same volume. BENCH_FILES and BENCH_DIR apply here too.
"""

import itertools
import os
import statistics

from selftests.bench import figure, medians, ratio, seconds
from selftests.bench._trees import FILES, kubelets, staged
from selftests.rig import Rig, maps, run

BLOCK, BLOCKS = 4096, 4096
groups = itertools.count(2000)


def publish(csi, volume):
    group = next(groups)
    took = seconds(lambda: csi.publish(maps.asking(volume, fs_group=group)))
    assert maps.ids(volume.target)[1] == group and maps.layers(volume.target) == [True]
    csi.unpublish(volume)
    return took


def transfer(top, call, argument):
    fd = os.open(top / "data", os.O_RDWR)
    took = seconds(lambda: [call(fd, argument, block * BLOCK) and None for block in range(BLOCKS)])
    os.close(fd)
    return took


def open_each(top):
    fd = os.open(top / "d0/d0", os.O_RDONLY)
    names = os.listdir(fd) * 20
    took = seconds(lambda: [os.close(os.open(name, os.O_RDWR, dir_fd=fd)) for name in names])
    os.close(fd)
    return took


def measure_work(fs_type, csi, volume):
    mapped, plain = maps.asking(volume, "mapped", fs_group=2), maps.asking(volume, "plain")
    for target in mapped, plain:
        csi.publish(target)
    (plain.target / "data").write_bytes(bytes(BLOCK * BLOCKS))
    for name, work, aim in (
            ("4 KiB reads", lambda top: transfer(top, os.pread, BLOCK), 3),
            ("4 KiB writes", lambda top: transfer(top, os.pwrite, bytes(BLOCK)), 3),
            ("open and close", open_each, None)):
        ratios = []
        for order in itertools.islice(itertools.cycle([1, -1]), 300):
            took = {side.target: work(side.target) for side in [mapped, plain][::order]}
            ratios.append(took[mapped.target] / took[plain.target])
        figure(f"{fs_type}: cost of the map, {name}", (statistics.median(ratios) - 1) * 100, "%",
               below=aim)
    for target in mapped, plain:
        csi.unpublish(target)


def measure(rig, fs_type):
    csi = rig.client(persistent=True)
    made = {name: staged(rig, f"{fs_type}-{name}", fs_type, files)
            for name, files in (("empty", 0), ("full", FILES))}
    took = medians({name: lambda volume=volume: publish(csi, volume)
                    for name, (volume, _) in made.items()}, 31)
    for name, value in took.items():
        figure(f"{fs_type}: publish, {name}", value * 1000, "ms")
    ratio(f"{fs_type}: full against empty", took["full"], took["empty"], at_most=1.5)

    full = made["full"][0]
    measure_work(fs_type, csi, full)
    name, program = next(iter(kubelets().items()))
    walk = seconds(lambda: run(program, full.staged, next(groups), timeout=None))
    figure(f"{fs_type}: {name}", walk, "s")
    ratio(f"{fs_type}: speed against {name}", walk, took["full"], at_least=300)
    for volume, disk in made.values():
        csi.unstage(volume)
        disk.close()


print(f"  {FILES:,} files")
with Rig() as rig:
    rig.start(*maps.MAP)
    for fs_type in "ext4", "xfs":
        measure(rig, fs_type)
