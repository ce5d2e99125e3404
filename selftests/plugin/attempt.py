"""Runs a test's code inside the plugin, to see what its profile lets it do."""

import ast
import errno
import fcntl
import os
import socket
import subprocess
import traceback

from . import kernel


def sh(script):
    """Returns the exit status, and both outputs as one text."""
    done = subprocess.run(["sh", "-ec", script], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT, text=True)
    return done.returncode, done.stdout.strip()[-1000:]


def can_open(path, flags=os.O_WRONLY):
    """Opens and closes, and never writes."""
    os.close(os.open(path, flags | os.O_NONBLOCK))


def connect(path):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(path)


def attempt(code):
    """The value of the code's last expression, "ok" if that is None, or the name of an errno."""
    names = {"os": os, "fcntl": fcntl, "sh": sh, "can_open": can_open, "connect": connect,
             **vars(kernel)}
    try:
        *statements, last = ast.parse(code).body
        exec(compile(ast.Module(statements, []), "attempt", "exec"), names)
        value = eval(compile(ast.Expression(last.value), "attempt", "eval"), names)
    except OSError as error:
        return errno.errorcode[error.errno]
    except Exception:
        return traceback.format_exc()
    return "ok" if value is None else value
