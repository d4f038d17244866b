"""A connection through the company's proxy. It is always a tunnel, so TLS ends at the server and not at the proxy."""

import base64
from urllib.parse import urlsplit

import httpcore2

from pawl.workspace.sections.network import ForwardProxy


async def open_tunnel(
    proxy: ForwardProxy, connector: httpcore2.AsyncNetworkBackend, host: str, port: int, seconds: float | None
) -> httpcore2.AsyncNetworkStream:
    """Raises `ProxyError` if the proxy refuses, and `ConnectError` for what may pass. Neither quotes it."""
    address, target = urlsplit(proxy.url), f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    url = httpcore2.URL(scheme="http", host=address.hostname or "", port=address.port, target=target)
    headers = {"Host": target, "User-Agent": "pawl"}
    if proxy.password:
        login = f"{proxy.user}:{proxy.password.get_secret_value()}"
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    limits = {"timeout": dict.fromkeys(("connect", "write", "read"), seconds)}
    connection = httpcore2.AsyncHTTPConnection(url.origin, network_backend=connector)
    try:
        answer = await connection.handle_async_request(
            httpcore2.Request("CONNECT", url, headers=[*headers.items()], extensions=limits)
        )
    except (httpcore2.NetworkError, httpcore2.TimeoutException, httpcore2.ProtocolError):
        raise httpcore2.ConnectError("the proxy does not answer. Check it, and network.proxy.url.") from None
    if 200 <= answer.status < 300:
        stream: httpcore2.AsyncNetworkStream = answer.extensions["network_stream"]
        return stream
    await connection.aclose()
    if answer.status >= 500:
        raise httpcore2.ConnectError(f"the proxy could not connect to {target}, and answered {answer.status}.")
    if answer.status in (401, 407):
        raise httpcore2.ProxyError("The proxy did not let Pawl in. Check 'user' and 'password' under network.proxy.")
    raise httpcore2.ProxyError(
        f"The proxy answered {answer.status} to CONNECT {target}. Have it allow that, "
        "or list the host under 'except' or 'by_name' in network.proxy."
    )
