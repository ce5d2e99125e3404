"""A Ceph cluster of one monitor and one OSD in memory, at the host's end of the guest's link."""

import json
import uuid

from ..rig import run, wait_for
from . import HOST_ADDRESS
from .image import UNPACKED

POOL, USER = "volumes", "admin"


class Cluster:
    def __init__(self, rig):
        self.id = str(uuid.uuid4())
        self.monitor = f"{HOST_ADDRESS}:6789"
        self.dir = rig.dir / "ceph"
        self.dir.mkdir()
        self.options = ("--conf", self._write_configuration())
        self._start_monitor(rig)
        self._start_osd(rig)
        self.key = self.ceph("auth", "get-key", f"client.{USER}")
        self.ceph("osd", "pool", "create", POOL, "4")
        self.rbd("pool", "init", POOL)

    def _write_configuration(self):
        libraries = UNPACKED / "usr/lib/x86_64-linux-gnu"
        path = self.dir / "ceph.conf"
        path.write_text(f"""[global]
            fsid = {self.id}
            mon host = [v2:{HOST_ADDRESS}:3300,v1:{self.monitor}]
            public addr = {HOST_ADDRESS}
            keyring = {self.dir}/keyring
            run dir = {self.dir}
            crash dir = {self.dir}
            mon data = {self.dir}/mon
            osd data = {self.dir}/osd
            log file = ""
            mon cluster log to file = false
            erasure code dir = {libraries}/ceph/erasure-code
            osd class dir = {libraries}/rados-classes
            osd objectstore = memstore
            osd pool default size = 1
            osd crush chooseleaf type = 0
            # The guest's clock may fall far behind, and with it the renewal of its watches.
            osd client watch timeout = 3600
            """.replace("\n            ", "\n"))
        return path

    def _start_monitor(self, rig):
        keyring = self.dir / "keyring"
        keyring.touch()
        for name in ("mon.", "osd.0", f"client.{USER}"):
            run("ceph-authtool", keyring, "--gen-key", "--name", name,
                *(word for kind in ("mon", "osd", "mgr") for word in ("--cap", kind, "allow *")))
        command = (UNPACKED / "usr/bin/ceph-mon", *self.options, "--id", "a")
        run(*command, "--mkfs")
        rig.spawn(*command, "-f")

    def _start_osd(self, rig):
        command = (UNPACKED / "usr/bin/ceph-osd", *self.options, "--id", "0")
        osd = str(uuid.uuid4())
        self.ceph("osd", "create", osd)
        (self.dir / "osd").mkdir()
        run(*command, "--mkfs", "--osd-uuid", osd)
        rig.spawn(*command, "-f")
        wait_for(lambda: json.loads(self.ceph("osd", "stat", "--format=json"))["num_up_osds"],
                 "the OSD to be up")

    def ceph(self, *arguments):
        return run("ceph", *self.options, *arguments).stdout

    def rbd(self, *arguments):
        return run("rbd", *self.options, *arguments).stdout

    def images(self):
        return self.rbd("list", POOL).split()

    def watchers(self, image):
        """The clients that have the image mapped."""
        return json.loads(self.rbd("status", "--format=json", f"{POOL}/{image}"))["watchers"]
