"""A picture as a `data:` address. The page never gets one as a document of its own."""

import base64
import re

LARGEST = 16 << 20
_SIGNATURES = {
    "png": rb"\x89PNG\r\n\x1a\n",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8[79]a",
    "webp": rb"RIFF....WEBP",
}


def address(path: str, data: bytes) -> str | None:
    kinds = [kind for kind, signature in _SIGNATURES.items() if re.match(signature, data, re.DOTALL)]
    kinds += ["svg+xml"] * path.lower().endswith(".svg")
    return f"data:image/{kinds[0]};base64,{base64.b64encode(data).decode()}" if kinds and data else None
