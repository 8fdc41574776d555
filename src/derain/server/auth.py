"""Host, origin and token checks, which run before any of the request body is read."""

import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from derain.server.settings import ServerSettings, is_loopback

_SECURITY_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' blob: data:; media-src blob:; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


def create_error_response(status: int, message: str) -> JSONResponse:
    """Return the API's JSON error, `{"error": message}`."""
    return JSONResponse({"error": message}, status, {"www-authenticate": "Bearer"} if status == 401 else None)


class AuthMiddleware:
    """Reject unauthorized requests, and add the security headers to every response."""

    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        self._app, self._token = app, settings.token
        self._hostnames = set(map(_parse_hostname, (settings.host, *settings.allowed_hosts)))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        await (self._check_request(scope) or self._app)(scope, receive, send_with_headers)

    def _check_request(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        hostname = _parse_hostname(host)
        # Prevents DNS rebinding, which would make another site's pages same-origin.
        if not (hostname and (is_loopback(hostname) or hostname in {*self._hostnames, scope["server"][0]})):
            return create_error_response(403, "unknown Host header; start the server with --allow-host NAME")
        is_api = scope["path"].startswith("/api/")
        is_cross_site = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        is_navigation = headers.get("sec-fetch-mode") == "navigate" and not is_api
        origin = headers.get("origin", f"http://{host}").lower()
        if (is_cross_site and not is_navigation) or origin not in (f"http://{host}", f"https://{host}"):
            return create_error_response(403, "cross-origin requests are rejected")
        if self._token and is_api and scope["path"] != "/api/health":
            scheme, _, token = headers.get("authorization", "").partition(" ")
            is_valid = hmac.compare_digest(token.strip().encode(), self._token.encode())
            if scheme.lower() != "bearer" or not is_valid:
                return create_error_response(401, "send the server's token as Authorization: Bearer TOKEN")
        return None


def _parse_hostname(address: str) -> str | None:
    try:
        return urlsplit(address if "://" in address else f"//{address}").hostname
    except ValueError:
        return None
