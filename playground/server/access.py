"""Access control: checks of a request's host, origin, API key and login."""

import base64
import hmac
import secrets
from collections.abc import Callable
from dataclasses import dataclass

from starlette.requests import Request

from playground.errors import PlaygroundError, brief
from playground.server.exposure import Exposure, is_loopback
from playground.server.library.database import Library

_TOKEN_HEADER = "x-playground-token"  # not a cookie, which the browser would send to every port


class ForbiddenError(PlaygroundError):
    """Raised for a 403: the request comes from a host or a web page that may not use this server."""


class UnauthorisedError(PlaygroundError):
    """Raised for a 401: the API key or the login is missing or wrong."""


@dataclass
class Access:
    exposure: Exposure
    api_key: str | None = None
    origins: tuple[str, ...] = ()
    login: str | None = None  # USER:PASSWORD
    is_logged_in: Callable[[Request], bool] = lambda _: False  # the server sets this once Gradio is up
    library: Library | None = None
    token: str | None = None  # tells the owner from the computer's other users; with none, all are the owner
    _ticket: str | None = None

    def address(self, url: str) -> str:
        """The page's URL with the owner's secret token in its fragment, which gets into no log or Referer."""
        return f"{url}#token={self.token}" if self.token else url

    def address_for_once(self, url: str) -> str:
        """The page's URL with a single-use token for the owner, as other users can read a browser's command line."""
        self._ticket = self.token and secrets.token_urlsafe(24)
        return f"{url}#token={self._ticket}" if self._ticket else url

    def redeem_ticket(self, request: Request) -> bool:
        if is_right := _matches(request.headers.get(_TOKEN_HEADER, ""), self._ticket):
            self._ticket = None
        return is_right

    def has_token(self, request: Request) -> bool:
        return _matches(request.headers.get(_TOKEN_HEADER, ""), self.token)

    def check_token(self, request: Request) -> None:
        if not self.has_token(request):
            raise ForbiddenError("The library on disk needs its token; open the address that the server printed.")

    @property
    def page_needs_login(self) -> bool:
        return self.login is not None or self.api_key is not None

    def accepts_login(self, user: str, password: str) -> bool:
        return _matches(f"{user}:{password}", self.login) if self.login else _matches(password, self.api_key)

    def has_secret(self, request: Request) -> bool:
        """Whether the request carries the API key or the login, as a bearer token, `x-api-key` or Basic auth."""
        password = self.login and self.login.partition(":")[2]
        return _matches(_basic(request), self.login) or _presents(request, self.api_key, self.login, password)

    def check_source(self, request: Request) -> None:
        headers = request.headers
        # A web page could point its own name at 127.0.0.1, and so pass for ours.
        if self.exposure.private and not is_loopback(
            headers.get("host", "").rpartition(":")[0] or headers.get("host", "")
        ):
            raise ForbiddenError(
                "This server answers only to localhost; start it with --host to reach it by another name, "
                "or name its proxy's path with GRADIO_ROOT_PATH or launch's root_path."
            )
        origin = headers.get("origin")
        if (
            origin is None
            or origin in self.origins
            or "*" in self.origins
            or headers.get("sec-fetch-site") == "same-origin"
        ):
            return
        if origin.partition("://")[2] not in (headers.get("host"), headers.get("x-forwarded-host")):
            raise ForbiddenError(
                f"Pages from {brief(origin)} may not use this server; start it with --allow-origin to let them."
            )

    def check_key(self, request: Request) -> None:
        if self.api_key is not None and not _presents(request, self.api_key):
            raise UnauthorisedError("This server needs its API key; send it as Authorization: Bearer KEY.")

    def check_password(self, request: Request) -> None:
        """Refuse a request without the login if `--auth` is set. A cookie, Basic auth or a bearer token will do."""
        if self.login is not None and not (self.is_logged_in(request) or self.has_secret(request)):
            raise UnauthorisedError("This server needs its password; send it as Authorization: Bearer PASSWORD.")

    def check_login(self, request: Request) -> None:
        """Refuse a request to the web page's routes that has neither its login cookie nor the API key."""
        if self.page_needs_login and not (self.is_logged_in(request) or self.has_secret(request)):
            raise UnauthorisedError(
                "You are not logged in; reload the page and log in, or send the key as Authorization: Bearer KEY. "
                "Your text is kept."
            )


def _matches(given: str, secret: str | None) -> bool:
    return secret is not None and hmac.compare_digest(given.encode(errors="replace"), secret.encode(errors="replace"))


def _presents(request: Request, *known: str | None) -> bool:
    """Whether the bearer token or `x-api-key` is among the `known` secrets. A private Space's proxy uses the first."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    given = (token.strip() if scheme.lower() == "bearer" else "", request.headers.get("x-api-key", ""))
    return any(_matches(key, secret) for key in given for secret in known)


def _basic(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    try:
        return base64.b64decode(token).decode() if scheme.lower() == "basic" else ""
    except ValueError:
        return ""
