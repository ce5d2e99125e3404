"""One node for one test: its directories, its plugin, its nssup and its orchestrator."""

import functools
import json
import os
import re
import unittest
import uuid

from . import build, isolation, mounts, process
from .client import Client
from .faults import FaultServer
from .plugin import Plugin
from .wait import wait_for

SANITIZER_REPORT = re.compile(r"ERROR: \w+Sanitizer|: runtime error: ")


class Server(process.Process):
    """nssup, or a plugin by itself."""

    def __init__(self, command, log_stem, client, **options):
        super().__init__(command, log_stem, **options)
        self.csi = client

    def start(self, wait="ready"):
        """Waits until a Probe is answered ("ready"), until it listens ("listening"), or not."""
        super().start()
        if wait:
            self.wait_listening(self.csi.socket)
        if wait == "ready":
            self.csi.probe()
        return self

    def restart(self, wait="ready"):
        """kill -9 if it still runs, then the same command on the same state."""
        self.kill()
        return self.start(wait)


class Rig:
    def __init__(self):
        self.dir = isolation.scratch()
        self.staging_root = mounts.tmpfs(self.dir / "staging", "shared")
        self.target_root = mounts.tmpfs(self.dir / "targets", "shared")
        self.state_dir = self.dir / "state"
        self.socket = self.dir / "csi.sock"
        self.plugin = Plugin(self.dir / "plugin")
        self.logs = self.dir / "logs"
        self.logs.mkdir()
        self.logs.chmod(0o1777)
        self.processes = []
        self.clients = []
        self.csi = self.client()
        self.server = None  # the latest start() or start_plugin()
        for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS"):
            os.environ[name] = f"{os.environ.get(name, '')}:log_path={self.logs}/sanitizer"
        self.adapt_test_profile()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for client in self.clients:
            client.close()
        if "faults" in vars(self):
            self.faults.close()
        self._check_logs()

    def _check_logs(self):
        """Prints the logs, which pytest shows if the test failed."""
        reports = []
        for path in sorted(self.logs.iterdir()):
            text = path.read_text(errors="replace")
            if "PYTEST_CURRENT_TEST" in os.environ:
                print(f"--- {path.name}\n{text[-8000:]}")
            if SANITIZER_REPORT.search(text):
                reports.append(text[-8000:])
        assert not reports, "a sanitizer reported:\n" + "\n".join(reports)

    @functools.cached_property
    def faults(self):
        """Serves the fault points of every nssup that is started after the first use of this."""
        if build.VARIANT == "release":
            raise unittest.SkipTest("the release build has no fault points")
        server = FaultServer()
        os.environ["NSSUP_FAULT_SOCKET"] = server.name
        return server

    def serve_faults(self):
        """For a test that sets its first trigger only after nssup has started."""
        return self.faults

    def move_socket_apart(self):
        """The swarm preset refuses a socket beside the roots."""
        self.socket = self.dir / "sockets/csi.sock"
        self.socket.parent.mkdir()
        self.csi = self.client()

    def profile(self, extends="strict", directories=(), **broker):
        """Writes a brokered profile that lets the test plugin bind its volumes; returns its path.

        `directories` are more data directories, and the keywords other lists of grants.
        """
        broker["directories"] = [self.plugin.data_dir, *directories]
        lists = {key: [{"allow": list(map(str, names)), "reason": "the test needs it"}]
                 if isinstance(names, list) else names for key, names in broker.items()}
        path = self.dir / f"profile-{uuid.uuid4().hex[:8]}.yaml"
        path.write_text(json.dumps({"version": 1, "extends": extends, "broker": lists}))
        return path

    def adapt_test_profile(self, stock=False, **grants):
        """Adds grants to NSSUP_TEST_PROFILE, if that is set. With `stock` it gets none at all, for
        a container that cannot see the rig's files."""
        if name := os.environ.get("NSSUP_TEST_PROFILE"):
            os.environ["NSSUP_PROFILE"] = name if stock else str(self.profile(name, **grants))

    def use_default_profile(self):
        """For a test to which NSSUP_TEST_PROFILE must not apply."""
        os.environ.pop("NSSUP_PROFILE", None)

    def client(self, socket=None, **options):
        self.clients.append(
            Client(socket or self.socket, self.staging_root, self.target_root, **options))
        return self.clients[-1]

    def _add(self, kind, command, *arguments, **options):
        stem = self.logs / f"{len(self.processes):03}-{os.path.basename(command[0])}"
        self.processes.append(kind(command, stem, *arguments, **options))
        return self.processes[-1]

    def spawn(self, *command, **options):
        """Starts any program in the background. `env` adds variables; the rest is for Popen."""
        return self._add(process.Process, command, **options).start()

    def serve(self, *command, socket=None, wait="ready", **options):
        """Starts any program that serves CSI on `socket`."""
        self.server = self._add(Server, command, self.client(socket), **options)
        return self.server.start(wait)

    def start_plugin(self, *options, socket=None, **more):
        """Starts the test plugin alone, by default on the socket that `csi` talks to."""
        return self.serve(*self.plugin.command("--endpoint", socket or self.socket, *options),
                          socket=socket, **more)

    def start(self, *options, plugin=(), command=None, roots=True, variant=None, prefix=(),
              program=None, **more):
        """Starts `nssup run OPTIONS`. The socket, state and roots default to the rig's.

        `plugin` holds options for the test plugin, and `command` replaces it. `prefix` is a
        command that runs nssup, and `program` another copy of it. The other keywords are those of
        serve().
        """
        defaults = {"--listen": self.socket, "--state-dir": self.state_dir}
        if roots:
            defaults |= {"--staging-root": self.staging_root, "--target-root": self.target_root}
        words = [word for pair in defaults.items() if pair[0] not in options for word in pair]
        return self.serve(*prefix, program or build.nssup(variant), "run", *words, *options, "--",
                          *(command or self.plugin.command(*plugin)), **more)

    def nssup(self, *arguments, variant=None, **options):
        """Runs a command on this rig's state to its end. The keywords are those of run()."""
        env = {"NSSUP_STATE_DIR": self.state_dir, **options.pop("env", {})}
        done = process.run(build.nssup(variant), *arguments, env=env, **options)
        assert not SANITIZER_REPORT.search(done.stderr), done.stderr
        return done

    def status(self):
        done = self.nssup("status", "--json", status=None)
        assert done.returncode in (0, 1) and done.stdout, done.stderr
        return json.loads(done.stdout)

    def volume_status(self, volume):
        """That volume's entry in `status --json`, or None."""
        wanted = getattr(volume, "id", volume)
        return next((entry for entry in self.status()["volumes"] if entry["id"] == wanted), None)

    def mounts(self):
        """Every mount under the two roots."""
        return mounts.below(self.staging_root) + mounts.below(self.target_root)

    loop_devices = staticmethod(isolation.loop_devices)

    def assert_no_leaks(self, directories=True):
        """No mount, loop device or FUSE daemon is left, and nothing in the roots."""
        assert self.mounts() == []
        if directories:
            persistent = self.target_root / ".nssup"  # the swarm preset's
            left = [*self.staging_root.iterdir(), *self.target_root.iterdir(),
                    *persistent.glob("staged/*")]
            assert [path for path in left if path != persistent] == []
        # Both end a moment after their last unmount.
        wait_for(lambda: not self.loop_devices(), "loop devices to be detached")
        wait_for(lambda: all(words[0] != "bindfs" for words in process.processes().values()),
                 "FUSE daemons to end")

    def reboot(self):
        """Ends the test's other processes, drops its mounts and devices, changes the boot id."""
        assert os.getppid() == 1, "only in the test's own process namespace"
        while others := sorted(set(process.processes()) - {1, os.getpid()}):
            for pid in others:
                process.kill(pid, wait=False)
            wait_for(lambda: not any(map(process.is_alive, others)), "processes to end")
        mounts.unmount_below(self.staging_root)
        mounts.unmount_below(self.target_root)
        mounts.unmount_below("/run/nssup")
        isolation.detach_loop_devices()
        wait_for(lambda: not self.loop_devices(), "loop devices to be detached")
        boot_id = self.dir / "boot_id"
        boot_id.write_text(f"{uuid.uuid4()}\n")
        if not mounts.at("/proc/sys/kernel/random/boot_id"):
            mounts.bind(boot_id, "/proc/sys/kernel/random/boot_id")
