"""Serves the app to this machine's browser, and to no one who lacks its address."""

import secrets
import socket
import threading
from collections.abc import Callable

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.routing import Mount
from starlette.types import ASGIApp, Receive, Scope, Send

from earwitness.app.background import Background
from earwitness.app.routes import Routes
from earwitness.errors import EarwitnessError

HOST = "127.0.0.1"


def serve(background: Background, port: int, on_ready: Callable[[str], object]) -> None:
    """Runs until it is interrupted. `on_ready` gets the address. Port 0 is any free one."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise EarwitnessError(f"cannot listen on port {port}: it is in use or not allowed") from error
    key, port = secrets.token_urlsafe(24), listener.getsockname()[1]
    app = _private(Starlette(routes=[Mount(f"/{key}", routes=Routes(background).table())]), key, port)
    # The key is in every address, so the pages must not pass their address on to other sites.
    headers = [("Referrer-Policy", "same-origin"), ("X-Content-Type-Options", "nosniff")]
    config = uvicorn.Config(app, log_level="error", lifespan="off", ws="none", headers=headers)
    threading.Thread(target=uvicorn.Server(config).run, args=([listener],), daemon=True).start()
    on_ready(f"http://{HOST}:{port}/{key}/")
    background.work_forever()


def _private(app: ASGIApp, key: str, port: int) -> ASGIApp:
    """The key is in the path, because browsers would send a cookie to other ports of this machine too."""
    hosts = {f"{host}:{port}".removesuffix(":80") for host in (HOST, "localhost")}

    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        host, given = headers.get("host"), f"{scope['path']}/".split("/")[1]
        is_ours = host in hosts and headers.get("origin") in (None, f"http://{host}")
        is_ours &= secrets.compare_digest(given.encode(errors="replace"), key.encode())
        refusal = PlainTextResponse("Open the address that earwitness app printed.", 403)
        await (app if is_ours else refusal)(scope, receive, send)

    return checked
