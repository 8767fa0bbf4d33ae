"""Keeps the SuperLink's control of the federation to the server's own machine.

Flower serves sites and operators on one port, and authenticates only the sites. Without this, anyone who
reaches the port could register a key or start a run.
"""

from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_FOR_SITES = ("/v1/fleet/", "/health")
_THIS_MACHINE = ("127.0.0.1", "::1")
_FORWARDED = (b"forwarded", b"x-forwarded-for")


class SitesOnly:
    """ASGI middleware that lets other machines use nothing but the sites' own routes."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller = (scope.get("client") or ("",))[0]
        # A reverse proxy on this machine calls from loopback, but for someone else. Whom is never read.
        is_relayed = any(name in _FORWARDED for name, _ in scope.get("headers", ()))
        is_local = scope["type"] == "lifespan" or (caller in _THIS_MACHINE and not is_relayed)
        allowed = is_local or scope["path"].startswith(_FOR_SITES)
        refusal = PlainTextResponse("Only the server's own machine may do this.", 403)
        await (self._app if allowed else refusal)(scope, receive, send)
