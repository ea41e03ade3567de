"""Which release of agentguard this is."""

import importlib.metadata


def release() -> str:
    try:
        return importlib.metadata.version("agentguard")
    except importlib.metadata.PackageNotFoundError:  # run from a checkout
        return "unknown"
