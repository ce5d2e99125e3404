"""An NFS and an SMB server at the host's end of the guest's link."""

import os
import pathlib
import shutil
import signal
import socket
import tempfile

from ..rig import build, mounts, process, run
from . import HOST_ADDRESS


def overlay_programs(rig, unpacked="file-servers"):
    """A guest that boots afterwards has the mount helpers too."""
    for name in ("usr", "etc"):
        layers = rig.dir / f"layers-{name}"
        for layer in ("upper", "work"):
            (layers / layer).mkdir(parents=True)
        mounts.mount("overlay", f"/{name}", "overlay",
                     data=f"lowerdir={build.CACHE}/{unpacked}/{name}:/{name},"
                          f"upperdir={layers}/upper,workdir={layers}/work")


def start_rpcbind(rig):
    """NFSv3 needs it on both sides. In the guest, rpc.statd is left for mount.nfs to start."""
    run("useradd", "--system", "--no-log-init", "_rpc", status=None)  # its user, which may exist
    os.makedirs("/run/rpcbind", exist_ok=True)
    rig.spawn("rpcbind", "-f").wait_until(lambda: _listens(111, "127.0.0.1"), "rpcbind to listen")


def make_statd_directory(path="/var/lib/nfs"):
    """As Debian's package does. rpc.statd changes to the user who owns it."""
    for name in ("", "sm", "sm.bak"):
        os.makedirs(f"{path}/{name}", exist_ok=True)
        shutil.chown(f"{path}/{name}", "nobody")


def _listens(port, address=HOST_ADDRESS):
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


class FileServer:
    """One export, with a directory for each volume."""

    secrets: dict[str, str] = {}

    def __init__(self, rig):
        self.dir = rig.dir / type(self).__name__.lower()
        self.export = self.dir / "export"
        self.export.mkdir(parents=True)
        run("mkfs.ext4", "-q", self.dir / "disk", "64M")
        run("mount", "-o", "loop", self.dir / "disk", self.export)
        self.inodes = set()
        self.daemon = self.start(rig)

    def start(self, rig):
        raise NotImplementedError

    def make(self, name, text):
        """The directory appears with its file in it. Its inode number is one that no other has
        had, since that is all that an SMB client knows it by."""
        while (new := pathlib.Path(tempfile.mkdtemp(dir=self.export))).stat().st_ino in self.inodes:
            pass
        self.inodes.add(new.stat().st_ino)
        (new / "canary").write_text(text)
        new.rename(self.export / name)

    def remove(self, name):
        shutil.rmtree(self.export / name)

    def stop(self):
        """Connections stay open, and nothing is answered."""
        os.killpg(self.daemon.pid, signal.SIGSTOP)
        process.wait_stopped(self.daemon.pid)

    def resume(self):
        os.killpg(self.daemon.pid, signal.SIGCONT)


class Ganesha(FileServer):
    """NFSv4, and NFSv3 with locks."""

    context = {"server": HOST_ADDRESS, "share": "/export"}

    def start(self, rig):
        start_rpcbind(rig)
        make_statd_directory(self.dir / "statd")
        run("rpc.statd", "--no-notify", "--state-directory-path", self.dir / "statd")
        (self.dir / "ganesha.conf").write_text(f"""
            NFS_CORE_PARAM {{ Protocols = 3, 4; Enable_RQUOTA = false; Mount_Path_Pseudo = true; }}
            NFSv4 {{ Graceless = true; Only_Numeric_Owners = true; RecoveryRoot = {self.dir}; }}
            NFS_KRB5 {{ Active_krb5 = false; }}
            # The test changes the export behind the server's back.
            MDCACHE {{ Dir_Chunk = 0; }}
            EXPORT {{
                Export_Id = 1; Path = {self.export}; Pseudo = /export; Protocols = 3, 4;
                Access_Type = RW; Squash = None; SecType = sys; Attr_Expiration_Time = 0;
                FSAL {{ Name = VFS; }}
            }}
            """)
        daemon = rig.spawn("ganesha.nfsd", "-F", "-f", self.dir / "ganesha.conf", "-L", "STDERR",
                           "-p", self.dir / "pid")
        daemon.wait_log("NFS SERVER INITIALIZED")
        return daemon


class Samba(FileServer):
    context = {"source": f"//{HOST_ADDRESS}/export"}
    secrets = {"username": "root", "password": "only-for-this-test"}

    def start(self, rig):
        configuration = self.dir / "smb.conf"
        places = ("private dir", "lock directory", "state directory", "cache directory",
                  "pid directory", "ncalrpc dir", "binddns dir")
        configuration.write_text("\n".join([
            "[global]", *(f"{place} = {self.dir}" for place in places),
            f"log file = {self.dir}/log", "smb ports = 445", "load printers = no",
            "[export]", f"path = {self.export}", "read only = no", ""]))
        run("pdbedit", "--configfile", configuration, "--create", "--password-from-stdin",
            "--user", self.secrets["username"], input=f"{self.secrets['password']}\n" * 2)
        daemon = rig.spawn("smbd", "--foreground", "--no-process-group", "--debug-stdout",
                           "--configfile", configuration, "--log-basename", self.dir)
        daemon.wait_until(lambda: _listens(445), "smbd to listen")
        return daemon
