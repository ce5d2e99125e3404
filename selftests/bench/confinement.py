"""What confinement costs: mount(8) through the broker, and the filter on a plain system call.

mount(8) is timed inside the test plugin, under `strict` and under `unconfined`, while the broker
has a worker. The filter's peer is Docker's default profile, in a real container. Both skip their
filter for getppid; `strict` has to read the request of an ioctl.
"""

import functools

from selftests import bench
from selftests.rig import Rig, build, docker, run
from selftests.rig.strict import Strict

ROUNDS = 15

TIME_MOUNT = """
import statistics, subprocess, time
took = []
for _ in range(15):
    start = time.perf_counter()
    subprocess.run({command!r}, check=True)
    took.append(time.perf_counter() - start)
    unmount({target!r})
statistics.median(took) * 1000
"""


def mounting(rig):
    plugins = {}
    for name, profile in (("direct", "unconfined"), ("brokered", rig.profile())):
        socket = rig.dir / f"{name}.sock"
        server = rig.start("--profile", profile, "--listen", socket, "--state-dir", rig.dir / name,
                           socket=socket)
        plugins[name] = Strict(rig, server.csi)
        if name == "direct":
            device, _ = plugins[name].host_disk(mounted=False)
        volume = server.csi.create(name)
        server.csi.stage(volume)
        plugins[name].target = volume.staging / "point"
        plugins[name].target.mkdir()

    def milliseconds(plugin, words):
        target = str(plugin.target)
        return float(plugin(TIME_MOUNT.format(command=["mount", *words, target], target=target)))

    for kind, words in (("ext4", ["-t", "ext4", device]),
                        ("bind", ["--bind", str(rig.plugin.data_dir)])):
        took = bench.medians({name: functools.partial(milliseconds, plugin, words)
                              for name, plugin in plugins.items()}, ROUNDS)
        for name, value in took.items():
            bench.figure(f"mount(8), {kind}: {name}", value, "ms")
        bench.ratio(f"mount(8), {kind}: brokered / direct", took["brokered"], took["direct"],
                    at_most=1.2)


def filtering(rig):
    tool = build.tool("syscall_cost")
    nssup = [build.nssup(), "run", "--restart", "never", "--listen", rig.socket,
             "--state-dir", rig.state_dir, "--profile"]
    runners = {"no filter": functools.partial(run, tool),
               "default": functools.partial(run, *nssup, "default", "--", tool),
               "strict": functools.partial(run, *nssup, "strict", "--", tool)}
    if docker.PREFIX.exists():
        node = docker.Docker(rig)
        runners["Docker"] = functools.partial(node, "run", "--rm", "--network", "host",
                                              "--volume", f"{tool}:/tool:ro", node.image, "/tool")
    samples = {name: [] for name in runners}
    for _ in range(5):
        for name, runner in runners.items():
            samples[name].append([float(word) for word in runner().stdout.split()])

    for column, call in enumerate(("getppid", "ioctl")):
        best = {name: min(row[column] for row in rows) for name, rows in samples.items()}
        for name, value in best.items():
            bench.figure(f"{call}: {name}", value, "ns")
        if "Docker" in best:
            aim = {"at_most": 1} if call == "getppid" else {}
            bench.ratio(f"{call}: strict / Docker", round(best["strict"]), round(best["Docker"]),
                        **aim)


with Rig() as machine:
    mounting(machine)
    filtering(machine)
