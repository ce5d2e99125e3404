"""Runs the named benchmarks, or all, each in namespaces of its own. A missed aim is no error."""

import os
import pathlib
import runpy
import sys

from selftests.rig import isolation


def run(script):
    sys.argv = [str(script)]
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as end:
        return end.code


def main():
    scripts = {path.stem: path for path in sorted(pathlib.Path(__file__).parent.glob("[!_]*.py"))}
    names = sys.argv[1:] or list(scripts)
    if unknown := [name for name in names if name not in scripts]:
        sys.exit(f"no benchmark '{unknown[0]}'; there are: {', '.join(scripts)}")
    if os.geteuid() != 0:
        sys.exit("the benchmarks need root")
    failed = []
    for name in names:
        print(name)
        try:
            problem = isolation.call(lambda: run(scripts[name]))
        except isolation.Died as error:
            problem = error
        if problem:
            print(f"  failed: {problem}")
            failed.append(name)
    sys.exit(1 if failed else 0)


main()
