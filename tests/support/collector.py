"""An OTLP/HTTP receiver on loopback, which decodes with OpenTelemetry's own protobuf classes."""

import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Collector:
    def __init__(self, tls=None):
        self.requests, self.spans = [], []
        self.answers = deque()
        """Each a status, headers and a body, for the next requests. Their spans are not kept."""
        self.max_spans = 10**6
        self._server = HTTPServer(("127.0.0.1", 0), _Handler)
        self._server.collector = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def receive(self, request):
        self.requests.append(request)
        if (request.path, request.headers["Content-Type"]) != ("/v1/traces", "application/x-protobuf"):
            return 404, {}, b""
        if self.answers:
            return self.answers.popleft()
        spans = [
            _plain(span, process.resource)
            for process in ExportTraceServiceRequest.FromString(request.body).resource_spans
            for scope in process.scope_spans
            for span in scope.spans
        ]
        if len(spans) > self.max_spans:
            return 413, {}, b""
        self.spans += spans
        return 200, {}, b""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = SimpleNamespace(path=self.path, headers=self.headers, body=body)
        status, headers, answer = self.server.collector.receive(request)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(answer))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


def _plain(span, resource):
    return SimpleNamespace(
        name=span.name,
        trace=span.trace_id.hex(),
        id=span.span_id.hex(),
        parent=span.parent_span_id.hex(),
        is_client=span.kind == span.SPAN_KIND_CLIENT,
        failed=span.status.code == span.status.STATUS_CODE_ERROR,
        seconds=(span.end_time_unix_nano - span.start_time_unix_nano) / 1e9,
        attributes={pair.key: _value(pair.value) for pair in (*resource.attributes, *span.attributes)},
    )


def _value(value):
    held = getattr(value, value.WhichOneof("value"))
    return [_value(each) for each in held.values] if value.HasField("array_value") else held
