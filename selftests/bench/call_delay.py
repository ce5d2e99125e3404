"""The delay that nssup adds to a relayed call, beside nghttpx's.

h2load calls an echo server over one connection: directly, and through each proxy. All of
them share one processor: across several, where the scheduler puts them outweighs what they do.
"""

import os
import re

from selftests.bench import figure, medians, ratio
from selftests.rig import Rig, build, run
from selftests.rig.http2 import framed

CALLS = 3000
ROUNDS = 21


def microseconds_per_call(socket, body, streams):
    output = run("h2load", f"--base-uri=unix:{socket}", f"--requests={CALLS}",
                 f"--max-concurrent-streams={streams}", f"--data={body}",
                 "--header=content-type: application/grpc", "--header=te: trailers",
                 "--header=grpc-timeout: 120S", "http://localhost/bench.Echo/Call").stdout
    # A gRPC error is HTTP 200 too, but echoes nothing.
    assert f"({CALLS * body.stat().st_size}) data" in output, output
    return 1e6 / float(re.search(r"([\d.]+) req/s", output)[1])


os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
with Rig() as rig:
    sockets = {"direct": rig.dir / "echo.sock", "nghttpx": rig.dir / "nghttpx.sock",
               "nssup": rig.socket}
    rig.start("--plugin-socket", sockets["direct"], command=[build.tool("grpc_echo")])
    rig.serve("nghttpx", "--conf=/dev/null", "--single-process", "--workers=1",
              f"--frontend=unix:{sockets['nghttpx']};no-tls",
              f"--backend=unix:{sockets['direct']};;proto=h2", socket=sockets["nghttpx"])
    request = rig.dir / "request"
    request.write_bytes(framed(bytes(300)))

    for title, at_once in (("one call at a time", 1), ("32 calls at a time", 32)):
        took = medians({name: lambda path=path: microseconds_per_call(path, request, at_once)
                        for name, path in sockets.items()}, ROUNDS)
        added = {name: took[name] - took["direct"] for name in ("nghttpx", "nssup")}
        figure(f"{title}: direct", took["direct"], "us")
        for name, delay in added.items():
            figure(f"{title}: added by {name}", delay, "us")
        ratio(f"{title}: nssup against nghttpx", added["nssup"], added["nghttpx"])
