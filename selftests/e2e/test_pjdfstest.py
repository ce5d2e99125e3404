"""pjdfstest, through a keeper and on its daemon's own mount."""

import concurrent.futures
import re

import pytest

from selftests.rig import build, process

PROGRAM = build.peer("pjdfstest/pjdfstest")

pytestmark = [pytest.mark.needs("keep"), pytest.mark.native, pytest.mark.timeout(3600),
              pytest.mark.skipif(not PROGRAM, reason="NSSUP_PEERS does not hold pjdfstest/")]


def results(script, directory):
    """Whether each of its checks holds."""
    directory.mkdir()
    printed = process.run("sh", script, cwd=directory, status=None, timeout=900).stdout
    return re.findall(r"^(ok|not ok) (\d+)(.*)", printed, re.M)


def test_the_results_are_those_of_bindfs(rig):
    scripts = sorted(PROGRAM.parent.glob("tests/*/*.t"))
    rig.start("--heal", "keep")
    # With its cache, the checks of hard links on bindfs itself depend on the clock.
    kept, own = (rig.csi.up(rig.csi.create(heal, kind="fuse", parameters={
        "nssup.heal": heal, "bindfs": "-o attr_timeout=0"})) for heal in ("keep", "node"))
    checks, failures, differences = 0, 0, []
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        runs = [[pool.submit(results, script, volume.target / str(number))
                 for volume in (kept, own)] for number, script in enumerate(scripts)]
        for script, (ours, theirs) in zip(scripts, runs):
            pairs = list(zip(ours.result(), theirs.result(), strict=True))
            checks += len(pairs)
            failures += sum(other[0] != "ok" for _, other in pairs)
            differences += [f"{script.parent.name}/{script.name}: {one} against {other}"
                            for one, other in pairs if one[0] != other[0]]
    print(f"{checks} checks, of which bindfs fails {failures}", *differences, sep="\n")
    assert checks > 8000 and differences == []
