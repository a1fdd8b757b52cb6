"""Who may use the console: the holder of its token, from its own pages."""

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedsentry.console.loopback import ADDRESS, is_local
from fedsentry.report.rendering import POLICY

_HEADERS = {
    "Content-Security-Policy": (
        f"{POLICY}; script-src 'self'; connect-src 'self'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        # Browsers share cookies between ports, and two consoles must not log each other out.
        cookie = f"fedsentry-{request.headers.get('host', '').rpartition(':')[2]}"
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        in_link = self._is_token(request.query_params.get("token", ""))
        refusal = _refusal(
            request, in_link or self._is_token(bearer), self._is_token(request.cookies.get(cookie, ""))
        )

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Cache-Control", "no-store")
                if in_link and not refusal:
                    headers.append("Set-Cookie", f"{cookie}={self.token}; HttpOnly; Path=/; SameSite=Strict")
            await send(message)

        await (refusal or self.app)(scope, receive, with_headers)

    def _is_token(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(errors="replace"), self.token.encode())


def _refusal(request: Request, has_token: bool, has_cookie: bool) -> Response | None:
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    if not is_local(host):
        return PlainTextResponse(f"The console answers only as {ADDRESS} or localhost.", 403)
    # A browser sends the cookie for any page on this machine, so a change must also say where it comes from.
    needs_origin = has_cookie and not has_token and request.method not in ("GET", "HEAD")
    if (origin is not None or needs_origin) and origin != f"http://{host}":
        return PlainTextResponse("The console takes requests only from its own pages.", 403)
    if not (has_token or has_cookie):
        text = "Open the link that `fedsentry console` printed when it started. It holds the token."
        return PlainTextResponse(text, 401, {"WWW-Authenticate": "Bearer"})
    return None
