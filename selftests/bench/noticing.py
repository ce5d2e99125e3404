"""How soon a death is noticed on a troubled node, and what the mounts of others cost."""

import signal
import time

from selftests.bench import cpu_percent, figure, medians, ratio, time_death
from selftests.rig import Rig, mounts, process, syscalls
from selftests.rig.volumes import signal_daemons, wait_idle, with_canary

FOREIGN_MOUNTS = 20000
CHANGES_PER_SECOND = 10
WARM_UP_SECONDS = 5
WATCH_SECONDS = 30


def heal_one_of(rig, volumes):
    def sample():
        time.sleep(0.3)
        return time_death(rig, volumes.pop())

    return medians({"heal": sample}, 5)["heal"]


def measure_deaths(rig):
    rig.start()
    volumes = [with_canary(rig, f"volume-{number}", kind="fuse") for number in range(200)]
    usual = heal_one_of(rig, volumes)
    figure("from the death of one daemon of 200 to a good read", usual * 1000, "ms")

    rig.server.restart()
    wait_idle(rig)
    took = heal_one_of(rig, volumes)
    figure("the same after a restart of nssup", took * 1000, "ms")
    ratio("against that", took, usual, at_most=3)

    for volume in volumes[:100]:
        signal_daemons(rig, volume, signal.SIGSTOP)
    status = rig.spawn(rig.server.command[0], "status", "--state-dir", rig.state_dir)
    took = heal_one_of(rig, volumes)
    figure("the same while 100 volumes are being found hung", took * 1000, "ms")
    ratio("against that", took, usual, at_most=3)
    status.kill()
    rig.reboot()


def add_foreign_mounts(root):
    """Each recursive bind copies a hundred."""
    model = mounts.tmpfs(root / "model")
    for number in range(99):
        mounts.tmpfs(model / str(number))
    for number in range(FOREIGN_MOUNTS // 100 - 1):
        (root / str(number)).mkdir()
        mounts.bind(model, root / str(number), recursive=True)


def keep_changing(point, seconds):
    for _ in range(seconds * CHANGES_PER_SECOND // 2):
        mounts.mount("other", point, "tmpfs")
        time.sleep(1 / CHANGES_PER_SECOND)
        mounts.unmount(point)
        time.sleep(1 / CHANGES_PER_SECOND)


def measure_changes(rig, how, *options, without=""):
    server = rig.start(*options, prefix=syscalls.without(without))
    volume = with_canary(rig)
    point = rig.target_root / "foreign"
    point.mkdir(exist_ok=True)
    keep_changing(point, WARM_UP_SECONDS)
    figure(how, cpu_percent(server.pid, lambda: keep_changing(point, WATCH_SECONDS)), "% CPU",
           below=2)
    rig.csi.down(volume)
    server.stop()


with Rig() as rig:
    measure_deaths(rig)
    process.run("rm", "-r", rig.state_dir)
    add_foreign_mounts(mounts.tmpfs(rig.dir / "foreign"))
    strict = "--profile", rig.profile()
    measure_changes(rig, f"among {FOREIGN_MOUNTS:,} mounts that change ten times a second")
    measure_changes(rig, "the same under strict", *strict)
    measure_changes(rig, "the same as before Linux 6.15", without="fanotify_init")
    measure_changes(rig, "and under strict", *strict, without="fanotify_init")
