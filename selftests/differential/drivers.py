"""The drivers that the test plugin plays, and the node that a seed stands for."""

import dataclasses
import random


@dataclasses.dataclass(frozen=True)
class Driver:
    like: str
    kind: str
    stage_at: str  # the test plugin's --stage-at, or None without STAGE_UNSTAGE_VOLUME
    quirks: tuple = ()
    options: tuple = ()  # what nssup's manual asks for with such a driver


DRIVERS = [
    Driver("aws-fsx", "dir", None, ("lock_path", "keep_broken_mount")),
    Driver("ceph-csi rbd", "loop", "subdir", ("lock_volume", "check_parameters")),
    Driver("ceph-csi cephfs", "fuse", "staging", ("lock_volume",)),
    Driver("Mountpoint for S3", "fuse", None, ("parse_target",)),
    Driver("GlusterFS", "fuse", None, ("disconnecting_daemon", "stat_before_setup")),
    Driver("a driver of symlinks", "dir", "staging", ("symlink_target",)),
    Driver("veloxpack's rclone", "fuse", None, ("secret_names_data",)),
    Driver("openebs zfs", "loop", None, ("stat_before_teardown", "chroot_helper"),
           ("--profile", "iscsi")),
    Driver("k8s-csi-s3", "fuse", "nothing", ("ignore_readonly", "stat_before_setup")),
    Driver("hpe", "loop", "staging", ("mount_no_disk",)),
    Driver("csi-driver-smb", "dir", "staging",
           ("lock_path", "context_names_data", "bind_unmounted", "fail_after_clearing")),
    Driver("seaweedfs", "fuse", "staging", ("remember_stage", "stage_at_publish")),
    Driver("csi-driver-nfs", "dir", None, ("mount_to_create", "lock_path")),
    Driver("a plain FUSE driver", "fuse", "subdir", ("leave_target",)),
    Driver("a driver that is not idempotent", "dir", "subdir",
           ("stack", "delete_recursively", "error_if_unmounted")),
    Driver("a driver from before CSI 1.0", "dir", "staging", ("demand_target",)),
    Driver("a driver whose Probe asks its backend", "dir", "staging", ("not_ready",)),
]

# From the second round through the drivers on, a seed may add one of these.
EXTRA_QUIRKS = ["lock_path", "lock_volume", "parse_target", "leave_target", "ignore_readonly",
                "stack", "bind_unmounted", "error_if_unmounted", "stat_before_setup",
                "stat_before_teardown", "keep_broken_mount", "fail_after_clearing",
                "remember_stage", "stage_at_publish", "disconnecting_daemon"]
EXTRA_OPTIONS = [("--heal", "off"), ("--heal", "workloads"), ("--guards", "warn")]


@dataclasses.dataclass(frozen=True)
class Setup(Driver):
    mode: str = "MULTI_NODE_MULTI_WRITER"

    @classmethod
    def of(cls, seed):
        rng = random.Random(f"setup {seed}")
        round_, index = divmod(seed, len(DRIVERS))
        driver = DRIVERS[index]
        quirks, options = driver.quirks, driver.options
        if round_ and rng.random() < 0.5:
            # Only a bind can be stacked: bindfs refuses a directory that is not empty.
            unfit = {*quirks, *["stack"] * (driver.stage_at in (None, "nothing"))}
            quirks += (rng.choice([name for name in EXTRA_QUIRKS if name not in unfit]),)
        if round_ and rng.random() < 0.4:
            options += rng.choice(EXTRA_OPTIONS)
        return cls(driver.like, driver.kind, driver.stage_at, quirks, options,
                   rng.choice(["MULTI_NODE_MULTI_WRITER", "SINGLE_NODE_WRITER"]))

    @property
    def mounts_at_stage(self):
        return self.stage_at in ("staging", "subdir")

    def __str__(self):
        return "; ".join(filter(None, [f"like {self.like}", f"{self.kind} volumes", self.mode,
                                       " ".join(self.quirks), " ".join(self.options)]))
