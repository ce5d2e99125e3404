"""Runs each test in a process and namespaces of its own, and offers the `rig` fixture.

Because of that process, a fixture of any scope is set up anew for each test.
"""

import os

import pytest
from _pytest.runner import runtestprotocol

pytest.register_assert_rewrite("selftests.rig")

from selftests.rig import Rig, build, isolation, syscalls  # noqa: E402

TEARDOWN_SECONDS = 120


def pytest_sessionstart(session):
    if not hasattr(session.config, "workerinput") and not session.config.option.collectonly:
        build.make()


def _spread_sweeps(items):
    """Workers take tests in runs, so one would get all the long ones while the other idles."""
    sweeps = [item for item in items if item.get_closest_marker("sweep")]
    items[:] = [item for item in items if item not in sweeps]
    for number, sweep in enumerate(sweeps):
        items.insert(number * len(items) // (2 * len(sweeps)), sweep)


def pytest_collection_modifyitems(items):
    _spread_sweeps(items)
    for item in items:
        if os.geteuid() != 0 and ("rig" in item.fixturenames or item.get_closest_marker("root")):
            item.add_marker(pytest.mark.skip(reason="needs root"))
        for marker in item.iter_markers("needs"):
            if missing := syscalls.missing_for(*marker.args):
                item.add_marker(pytest.mark.skip(reason=f"needs {', '.join(missing)}"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item):
    config = item.config
    marker = item.get_closest_marker("timeout")
    limit = float(marker.args[0] if marker else config.getini("timeout")) + TEARDOWN_SECONDS

    def run():
        syscalls.block()
        return [config.hook.pytest_report_to_serializable(config=config, report=report)
                for report in runtestprotocol(item, log=False)]

    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    try:
        reports = [config.hook.pytest_report_from_serializable(config=config, data=data)
                   for data in isolation.call(run, limit)]
    except isolation.Died as error:
        reports = [pytest.TestReport(item.nodeid, item.location, {}, "failed", str(error), "call")]
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


@pytest.fixture
def tmp_path():
    """Replaces pytest's, whose numbered directories do not suit one process per test."""
    path = isolation.scratch() / "tmp"
    path.mkdir()
    return path


@pytest.fixture
def rig():
    with Rig() as new:
        yield new
