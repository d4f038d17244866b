"""Python and MCP tools neither get nor give a rounded number."""

import httpx2
import pytest

from pawl.tools.mcp.transports import _ExactNumbers

pytestmark = pytest.mark.anyio

ID = 1834567890123456789


@pytest.mark.parametrize(("kind", "result"), [("int", str(ID)), ("Decimal", str(ID)), ("float", None)])
async def test_a_python_parameter_holds_a_long_id_or_refuses_it(bench, kind, result):
    (bench.root / "f.py").write_text(f"from decimal import Decimal\ndef f(ids: list[{kind}]): return str(ids[0])")
    outcome = await bench.start("read", {"ids": [ID]}, python="f.py:f")

    assert (outcome.result, "more digits" in (outcome.error or "")) == (result, result is None)


async def test_an_mcp_stream_keeps_its_digits_wherever_it_is_cut():
    class Bytewise(httpx2.AsyncByteStream):
        async def __aiter__(self):
            for byte in b'id: 1e5\r\ndata: ["1e5", 1834567890123456789.0, 1.123456789012345678]\r\n\r\n':
                yield bytes([byte])

    read = b"".join([piece async for piece in _ExactNumbers(Bytewise())])
    assert read == b'id: 1e5\r\ndata: ["1e5", 1834567890123456789, "1.123456789012345678"]\r\n\r\n'
