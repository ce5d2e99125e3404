"""The commands and files that the docs show, and a reader who types them."""

import re
import shlex
import textwrap

from . import build, process

PAGES = [build.TOP / "README.md", *sorted(build.TOP.glob("docs/*/*.md"))]


def blocks(page, languages="sh|console"):
    """The paragraphs of a page's fenced blocks. A console's are cut down to what is typed."""
    found = []
    for language, text in re.findall(rf"^ *```({languages})\n(.*?)^ *```", page.read_text(),
                                     re.M | re.S):
        text = textwrap.dedent(text)
        if language == "console":
            text = "".join(re.findall(r"^[$#] (.*\n)", text, re.M))
        found += text.split("\n\n") if language == "sh" else [text]
    return found


def shown(name, words, languages="sh|console"):
    """The one paragraph of a page, such as guides/swarm.md, which has those words."""
    page, = (page for page in PAGES if page.match(name))
    text, = (text for text in blocks(page, languages) if words in text)
    return text


class Reader:
    """Has a directory and a PATH of their own. `own` maps an example's values to theirs."""

    def __init__(self, rig, prefix=(), env=None):
        self.rig = rig
        self.prefix = prefix
        self.home = rig.dir / "reader"
        (self.home / "bin").mkdir(parents=True)
        self.env = {"PATH": "/usr/sbin:/usr/bin", **(env or {})}
        self.env["PATH"] = f"{self.home}/bin:{self.env['PATH']}"
        (self.home / "bin/nssup").symlink_to(build.nssup())
        self.provide("sudo")

    def provide(self, name, *command):
        """A program that runs `command`, with its own arguments added."""
        program = self.home / "bin" / name
        program.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
        program.chmod(0o755)

    def _shell(self, script, own):
        for example, value in (own or {}).items():
            assert example in script
            script = script.replace(example, str(value))
        return [*self.prefix, "env", "-C", self.home, "bash", "-eo", "pipefail", "-c", script]

    def type(self, script, own=None, **options):
        return process.run(*self._shell(script, own), env=self.env, **options)

    def start(self, script, socket, own=None):
        """For commands that go on serving CSI."""
        return self.rig.serve(*self._shell(script, own), env=self.env, socket=socket)
