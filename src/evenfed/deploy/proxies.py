"""Keeps connections within this machine away from a proxy, and leaves the proxy to all others."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.request import getproxies

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def proxy_variables() -> dict[str, str]:
    """The proxies in force as environment variables, with loopback exempt.

    Flower's clients use a proxy even for loopback, unless `no_proxy` lists it. But once any such variable is
    set, Python no longer reads the settings of macOS, so those are spelled out too.
    """
    proxies = getproxies()
    exempt = proxies.pop("no", "")
    if not proxies or exempt == "*":
        return {}
    proxies["no"] = ",".join(filter(None, dict.fromkeys([*exempt.split(","), *_LOOPBACK])))
    return {f"{scheme}_proxy": value for scheme, value in proxies.items()}


@contextmanager
def loopback_exempt() -> Iterator[None]:
    """Set `proxy_variables` while an HTTP client is made, which is when it reads them."""
    variables = proxy_variables()
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
