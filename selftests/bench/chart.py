"""What users feel: the time until a volume is writable, and until a dead one reads again.

It draws the chart of the performance page, as BENCH_CHART or build/performance.svg.
"""

import itertools
import math
import os
import pathlib
import time

from selftests.bench import figure, medians, seconds, time_death
from selftests.bench._trees import FILES, kubelets, staged
from selftests.rig import Rig, build, maps, run, run_as
from selftests.rig.volumes import canary_lives, kill_daemons, wait_idle, with_canary

CHART = pathlib.Path(os.environ.get("BENCH_CHART", build.TOP / "build/performance.svg"))
GIVE_UP = 10
groups = itertools.count(2000)


def until_writable(rig):
    volume, disk = staged(rig, "tree", "ext4", FILES)
    nssup, plugin = rig.client(persistent=True), rig.client(rig.plugin.socket, persistent=True)
    peer, program = next(iter(kubelets().items()))

    def timed(csi, publish):
        group = next(groups)
        disk.settle(cold=False)
        took = seconds(lambda: publish(group))
        run_as(group, group, "touch", volume.target / "d0/d0/file0")
        csi.unpublish(volume)
        return took

    def by_kubelet(group):
        plugin.publish(volume)
        run(program, volume.target, group, timeout=None)

    def by(method):
        return lambda: timed(nssup, lambda group: nssup.publish(
            maps.asking(volume, fs_group=group, ownership_method=method)))

    took = medians({f"the driver, then {peer}": lambda: timed(plugin, by_kubelet),
                    "nssup": by("walk"), "nssup --ownership-method map": by("map")}, 5)
    nssup.unstage(volume)
    disk.close()
    return took


def until_read_again(rig):
    def sampler(volume):
        return lambda: wait_idle(rig) and time_death(rig, volume)

    healed, kept = (with_canary(rig, how, kind="fuse", parameters={"nssup.heal": how})
                    for how in ("node", "keep"))
    took = medians({"nssup": sampler(healed), "nssup --heal keep": sampler(kept)}, 31)

    plugin, alone = rig.client(rig.plugin.socket), rig.csi.create("alone", kind="fuse")
    alone.staging.mkdir()
    (plugin.up(alone).target / "canary").write_text("alive")
    kill_daemons(rig, alone)
    time.sleep(GIVE_UP)
    assert not canary_lives(alone.target)
    return {"the driver alone": math.inf, **took}


def bar(y, name, took):
    """The scale is logarithmic: 100 pixels for each factor of ten, from 1 ms."""
    width = max(1, 100 * (math.log10(min(took, GIVE_UP)) + 3))
    label = (f"still dead after {GIVE_UP} s" if took == math.inf
             else f"{took:.1f} s" if took >= 1 else f"{took * 1000:.0f} ms")
    colour = "#2166ac" if name.startswith("nssup") else "#999"
    return (f'<text x="225" y="{y + 14}" text-anchor="end">{name}</text>'
            f'<rect x="235" y="{y}" width="{width:.0f}" height="18" fill="{colour}"/>'
            f'<text x="{241 + width:.0f}" y="{y + 14}">{label}</text>')


def draw(panels):
    shapes, y = [], 0
    for title, times in panels.items():
        shapes.append(f'<text x="10" y="{(y := y + 25)}" font-weight="bold">{title}</text>')
        y += 12
        for name, took in times.items():
            shapes.append(bar(y, name, took))
            y += 24
    shapes += [f'<text x="{235 + 100 * step}" y="{y + 14}" text-anchor="middle" fill="#666">{text}'
               '</text>' for step, text in enumerate(["1 ms", "10 ms", "100 ms", "1 s", "10 s"])]
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="800" height="{y + 24}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"])


with Rig() as rig:
    rig.start()
    panels = {f"Until a volume of {FILES:,} files is writable for a new group": until_writable(rig),
              "Until a volume whose FUSE daemon was killed reads again": until_read_again(rig)}
for title, times in panels.items():
    print(f"  {title}")
    for name, took in times.items():
        figure(f"  {name}", took * 1000, "ms")
CHART.write_text(draw(panels))
