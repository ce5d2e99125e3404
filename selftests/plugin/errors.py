"""How a method says no."""


class Refusal(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = code
        self.message = message


def require(request, *names):
    for name in names:
        value = getattr(request, name)
        if not (value.ByteSize() if hasattr(value, "ByteSize") else value):
            raise Refusal("INVALID_ARGUMENT", f"{name} missing in request")
