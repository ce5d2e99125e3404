"""What confinement costs: mount(8) through the broker, and the filter on a plain system call.

mount(8) is timed inside the test plugin, under `strict` and under `unconfined`, while the broker
has a worker. The filter's peer is Docker's default profile, in a real container. The kernel skips
both filters for getppid; `strict` has to read the request of an ioctl.

The contenders take short turns, in a shuffled order, and a ratio is the median over those rounds. A
second container, compared with the first, shows how much of a difference is noise. A brokered
mount waits six times for a processor, so on a busy machine only its fastest rounds show its cost.
"""

import contextlib
import functools
import os
import random
import statistics
import subprocess

from selftests import bench
from selftests.rig import Rig, build, docker
from selftests.rig.strict import Strict

MOUNT_ROUNDS = 100
# A process keeps a small bias of its own, from where its memory lies.
PROCESSES, CALL_ROUNDS = 9, 40

TIME_MOUNT = """
import subprocess, time
took = []
for _ in range(3):
    start = time.perf_counter()
    subprocess.run({command!r}, check=True)
    took.append(time.perf_counter() - start)
    unmount({target!r})
min(took) * 1000
"""


def take_turns(samplers, count):
    """Returns a {name: sample} for each round."""
    order = random.Random(1)
    return [{name: samplers[name]() for name in order.sample(list(samplers), len(samplers))}
            for _ in range(count)]


def report(title, rounds, unit):
    for name in sorted(rounds[0]):
        bench.figure(f"{title}: {name}", statistics.median(row[name] for row in rounds), unit)


def compare(title, rounds, ours, peer, **aim):
    ratio = statistics.median(row[ours] / row[peer] for row in rounds)
    bench.figure(f"{title}: {ours} / {peer}", round(ratio, 2), "x", **aim)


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
        rounds = take_turns({name: functools.partial(milliseconds, plugin, words)
                             for name, plugin in plugins.items()}, MOUNT_ROUNDS)
        report(f"mount(8), {kind}", rounds, "ms")
        compare(f"mount(8), {kind}", rounds, "brokered", "direct")
        bench.ratio(f"mount(8), {kind}: the same, in the fastest tenth",
                    *(statistics.quantiles((row[name] for row in rounds), n=10)[0]
                      for name in ("brokered", "direct")))


def time_calls(program):
    print(min(os.sched_getaffinity(0)), file=program.stdin, flush=True)
    return [float(word) for word in program.stdout.readline().split()]


def filtering(rig):
    tool = build.tool("syscall_cost")
    commands, env = {"no filter": [tool]}, dict(os.environ)
    for profile in ("default", "strict"):
        commands[profile] = [build.nssup(), "run", "--restart", "never", "--log-level", "error",
                             "--listen", rig.dir / f"{profile}.sock", "--profile", profile,
                             "--state-dir", rig.dir / profile, "--", tool]
    if docker.PREFIX.exists():
        node = docker.Docker(rig)
        env |= {name: str(value) for name, value in node.env.items()}
        commands["Docker"] = commands["Docker again"] = [
            "docker", "run", "--rm", "--interactive", "--network", "host",
            "--volume", f"{tool}:/tool:ro", node.image, "/tool"]
    both = []
    for _ in range(PROCESSES):
        with contextlib.ExitStack() as stack:
            samplers = {name: functools.partial(time_calls, stack.enter_context(subprocess.Popen(
                command, env=env, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE)))
                for name, command in commands.items()}
            # The first round waits for them to start.
            both += take_turns(samplers, 1 + CALL_ROUNDS)[1:]

    for column, call in enumerate(("getppid", "ioctl")):
        rounds = [{name: pair[column] for name, pair in row.items()} for row in both]
        report(call, rounds, "ns")
        if "Docker" in commands:
            aim = {"at_most": 1} if call == "getppid" else {}
            compare(call, rounds, "strict", "Docker", **aim)
            compare(call, rounds, "Docker again", "Docker")


with Rig() as machine:
    mounting(machine)
    filtering(machine)
