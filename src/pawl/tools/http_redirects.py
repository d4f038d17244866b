"""From a redirect to a read's next request. No I/O: the transport checks the host and the address of each."""

import httpx2

from pawl.egress.addresses import Refused, origin
from pawl.tools.http_request import DEFAULT_HEADERS
from pawl.workspace.credentials import pattern_for
from pawl.workspace.kinds.http import Http

MAX_REDIRECTS = 5

_KEEPS_THE_METHOD = (307, 308)


def redirected(http: Http, request: httpx2.Request, response: httpx2.Response) -> httpx2.Request:
    """Raises `Refused`."""
    try:
        url = request.url.join(response.headers["Location"]).copy_with(userinfo=b"", fragment=None)
    except (httpx2.InvalidURL, ValueError):
        raise Refused("Its address is malformed.") from None
    if request.url.scheme == "https" and url.scheme == "http":
        raise Refused("It leads from https to http. Have the service redirect to an https address.")
    if origin(url) == origin(request.url):
        headers = request.headers.copy()
        for name in ("Content-Length", "Content-Type"):
            headers.pop(name, None)
    elif pattern_for(http.credentials).search(str(url)):
        raise Refused("It would carry the tool's credential to another host. Set http.url to the final address.")
    else:
        # Any of the tool's headers may be a credential. They stay behind even if a later hop leads back.
        headers = httpx2.Headers(DEFAULT_HEADERS)
    if response.status_code not in _KEEPS_THE_METHOD:
        return httpx2.Request("GET", url, headers=headers)
    if request.content:
        headers["Content-Type"] = request.headers["Content-Type"]
    return httpx2.Request(request.method, url, headers=headers, content=request.content or None)
