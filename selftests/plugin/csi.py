"""The methods of csi.proto, by short name, with their message classes."""

import collections
import contextlib
import os
import subprocess
import zlib

from google.protobuf import descriptor_pb2, message_factory

Method = collections.namedtuple("Method", "name service path request response")


def _descriptors():
    """Compiles csi.proto, and caches the result as Python caches its own."""
    here = os.path.dirname(os.path.abspath(__file__))
    with open(f"{here}/csi.proto", "rb") as source:
        cache = f"{here}/__pycache__/csi-{zlib.crc32(source.read()):08x}.pb"
    with contextlib.suppress(FileNotFoundError), open(cache, "rb") as cached:
        return cached.read()
    compiled = subprocess.check_output(
        ["protoc", "--include_imports", "-I.", "-I/usr/include", "-o/dev/stdout", "csi.proto"],
        cwd=here)
    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(cache), exist_ok=True)
        draft = f"{cache}.{os.urandom(4).hex()}"
        with open(draft, "wb") as file:
            file.write(compiled)
        os.rename(draft, cache)
    return compiled


_files = descriptor_pb2.FileDescriptorSet.FromString(_descriptors()).file
_classes = message_factory.GetMessages(_files)

METHODS = {
    method.name: Method(method.name, service.name, f"/csi.v1.{service.name}/{method.name}",
                        _classes[method.input_type[1:]], _classes[method.output_type[1:]])
    for file in _files for service in file.service for method in service.method
}
