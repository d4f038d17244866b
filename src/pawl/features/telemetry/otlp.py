"""Encoding spans as OTLP's protobuf messages. It needs the extra `otel`, so import it late.

The OpenTelemetry SDK is not used: it would queue spans in memory and drop them in an outage, and it obeys the
environment.
"""

from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

import pawl
from pawl.features.telemetry.spans import Span, Value

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SAMPLED = 1


def encode(spans: Iterable[Span], service: str, runs_with_content: Container[str]) -> bytes:
    """Encode spans as an OTLP request. Only those of `runs_with_content` include messages and arguments."""
    request = ExportTraceServiceRequest()
    process = request.resource_spans.add()
    process.resource.attributes.extend(_pairs({"service.name": service, "service.version": pawl.__version__}))
    scope = process.scope_spans.add()
    scope.scope.name, scope.scope.version = "pawl", pawl.__version__
    scope.spans.extend(
        _span(span, span.attributes(with_content=span.activity.run.id in runs_with_content)) for span in spans
    )
    body: bytes = request.SerializeToString()
    return body


def count_rejected(answer: bytes) -> int:
    """Return how many spans a receiver says that it left out of a request that it accepted."""
    with suppress(Exception):  # some answer with JSON
        return max(int(ExportTraceServiceResponse.FromString(answer).partial_success.rejected_spans), 0)
    return 0


def _span(span: Span, attributes: Mapping[str, Value]) -> trace_pb2.Span:
    began, ended = span.activity.began, span.activity.ended
    return trace_pb2.Span(
        trace_id=bytes.fromhex(span.trace_id),
        span_id=bytes.fromhex(span.id),
        parent_span_id=bytes.fromhex(span.parent_id or ""),
        flags=_SAMPLED,
        name=span.name,
        kind=trace_pb2.Span.SPAN_KIND_CLIENT if span.is_client else trace_pb2.Span.SPAN_KIND_INTERNAL,
        start_time_unix_nano=_nanoseconds(began),
        end_time_unix_nano=_nanoseconds(max(began, ended)),
        attributes=_pairs(attributes),
        status=trace_pb2.Status(code=trace_pb2.Status.STATUS_CODE_ERROR) if "error.type" in attributes else None,
    )


def _nanoseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1) * 1000


def _pairs(attributes: Mapping[str, Value]) -> list[KeyValue]:
    return [KeyValue(key=name, value=_value(value)) for name, value in attributes.items()]


def _value(value: Value) -> AnyValue:
    match value:
        case str():
            return AnyValue(string_value=value)
        case bool():
            return AnyValue(bool_value=value)
        case int():
            return AnyValue(int_value=max(-(2**63), min(value, 2**63 - 1)))  # a model's server can claim any count
        case float():
            return AnyValue(double_value=value)
    return AnyValue(array_value=ArrayValue(values=map(_value, value)))
