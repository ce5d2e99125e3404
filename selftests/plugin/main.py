"""The plugin's command line, and what every call goes through."""

import argparse
import concurrent.futures
import contextlib
import functools
import os
import signal
import sys
import types

from . import controller, node
from .control import Control
from .csi import METHODS
from .errors import Refusal
from .locks import Locks
from .volumes import KINDS, Store

# gRPC's fork handlers can deadlock when several threads start programs.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
# gRPC imports these, which doubles the time to start. A server with threads uses none of them.
sys.modules.update(dict.fromkeys(["grpc_tools", "grpc_health", "grpc_reflection"]))
sys.modules.update({name: types.ModuleType(name) for name in ("asyncio", "grpc.aio")})

import grpc  # noqa: E402

CAPABILITY_NEEDED = {
    "CreateVolume": "CREATE_DELETE_VOLUME",
    "DeleteVolume": "CREATE_DELETE_VOLUME",
    "ControllerPublishVolume": "PUBLISH_UNPUBLISH_VOLUME",
    "ControllerUnpublishVolume": "PUBLISH_UNPUBLISH_VOLUME",
    "ControllerExpandVolume": "EXPAND_VOLUME",
    "NodeStageVolume": "STAGE_UNSTAGE_VOLUME",
    "NodeUnstageVolume": "STAGE_UNSTAGE_VOLUME",
    "NodeGetVolumeStats": "GET_VOLUME_STATS",
    "NodeGetVolumeHealth": "GET_VOLUME_HEALTH",
    "NodeExpandVolume": "EXPAND_VOLUME",
}


def parse_options():
    def names(text):
        return [name for name in text.split(",") if name]

    parser = argparse.ArgumentParser(prog="testplugin", description="A CSI plugin for tests.")
    add = parser.add_argument
    add("--endpoint", default=os.environ.get("CSI_ENDPOINT"), help="default: $CSI_ENDPOINT")
    add("--data-dir", required=True, help="holds the volumes, the journal and the rules")
    add("--name", default="test.csi.nssup")
    add("--node-id", default="node-1")
    add("--other-nodes", type=names, default="", help="ids that the controller knows too")
    add("--kind", choices=KINDS, default="loop", help="of a volume with no 'kind' parameter")
    add("--stage-at", choices=["subdir", "staging", "nothing"], default="subdir",
        help="mount at <staging>/<volume id>, at the staging path, or only at publish")
    add("--node-caps", type=names, default="STAGE_UNSTAGE_VOLUME,GET_VOLUME_STATS,EXPAND_VOLUME")
    add("--controller-caps", type=names,
        default="CREATE_DELETE_VOLUME,PUBLISH_UNPUBLISH_VOLUME,EXPAND_VOLUME")
    add("--require-attach", action="store_true", help="refuse a volume that is not attached")
    add("--require-secret", action="append", default=[], metavar="KEY=VALUE",
        help="refuse a request that can carry secrets and lacks this one")
    options = parser.parse_args()
    if not options.endpoint:
        parser.error("give --endpoint or set CSI_ENDPOINT")
    return options


class Call:
    """One request, and what its method needs. `volume` is None if there is no such volume."""

    def __init__(self, options, store, method, request):
        self.options = options
        self.store = store
        self.method = method
        self.request = request
        self.volume_id = getattr(request, "volume_id", getattr(request, "name", ""))
        self.path = getattr(request, "target_path", getattr(request, "staging_target_path", None))
        self.volume = self.lock = None
        self.quirks = set()
        self.helper_gates = []

    @property
    def lock_name(self):
        return f"{self.volume_id} at {self.path}" if "lock_path" in self.quirks else self.volume_id

    def existing_volume(self):
        if not self.volume:
            raise Refusal("NOT_FOUND", f"volume {self.volume_id} does not exist")
        return self.volume

    def act(self):
        on_node = self.method.service == "Node"
        needed = CAPABILITY_NEEDED.get(self.method.name)
        offered = self.options.node_caps if on_node else self.options.controller_caps
        if needed and needed not in offered:
            raise Refusal("UNIMPLEMENTED", f"this plugin lacks {needed}")
        for key, _, value in (pair.partition("=") for pair in self.options.require_secret):
            if hasattr(self.request, "secrets") and self.request.secrets.get(key) != value:
                raise Refusal("INVALID_ARGUMENT", f"secret '{key}' is missing or wrong")
        with contextlib.ExitStack() as stack:
            if self.volume_id:
                # Statistics of a hung volume must not hold up its teardown.
                if self.method.name != "NodeGetVolumeStats":
                    self.lock = stack.enter_context(self.store.locked(self.lock_name))
                self.volume = self.store.find(self.volume_id, self.lock)
            try:
                return getattr(node if on_node else controller, self.method.name)(self)
            except OSError as error:
                raise Refusal("INTERNAL", str(error)) from error


class Plugin(grpc.GenericRpcHandler):
    def __init__(self, options):
        self.options = options
        self.store = Store(options.data_dir, options.kind)
        self.control = Control(options.data_dir)
        self.locks = Locks()

    def service(self, details):
        method = METHODS.get(details.method.rpartition("/")[2])
        if not method or method.path != details.method:
            return None
        return grpc.unary_unary_rpc_method_handler(functools.partial(self.serve, method))

    def serve(self, method, raw, context):
        record = functools.partial(self.control.record, call=os.urandom(8).hex())
        metadata = [(key, value.hex() if isinstance(value, bytes) else value)
                    for key, value in context.invocation_metadata()]
        record("call", method=method.name, raw=raw.hex(), metadata=metadata,
               time_remaining=context.time_remaining())
        context.add_callback(lambda: record("closed"))
        code = "UNKNOWN"
        try:
            reply = self.answer(Call(self.options, self.store, method,
                                     method.request.FromString(raw)))
            code = "OK"
            return method.response(**reply or {}).SerializeToString()
        except Refusal as refusal:
            code = refusal.code
            context.abort(grpc.StatusCode[code], refusal.message)
        finally:
            record("reply", code=code)

    def answer(self, call):
        rules = self.control.claim_rules(call.method.name, call.volume_id, call.path)
        call.quirks = {rule["action"] for rule in rules}
        call.helper_gates = self.control.helper_gates(rules)
        with self.locks.held(call):
            self.control.obey(rules, "before")
            reply = None if "lie" in call.quirks else call.act()
            self.control.obey(rules, "after")
        return reply


def main():
    options = parse_options()
    plugin = Plugin(options)
    control = plugin.control

    def stop(number, frame):
        control.record("stop", pid=os.getpid(), signal=number)
        control.obey(control.claim_rules("stop", ""), "before")
        os._exit(0)

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, stop)
    control.record("start", pid=os.getpid(), endpoint=options.endpoint)
    control.obey(control.claim_rules("start", ""), "before")

    server = grpc.server(concurrent.futures.ThreadPoolExecutor(max_workers=256), [plugin])
    server.add_insecure_port("unix:" + options.endpoint.removeprefix("unix://"))
    server.start()
    print(f"testplugin: listening on {options.endpoint}", flush=True)
    # This wakes now and then, so a signal that went to another thread is handled too.
    server.wait_for_termination()
