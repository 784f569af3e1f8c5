"""An OpenTelemetry exporter that masks spans for a wrapped exporter. It requires the extra `helix-store[otel]`."""

from collections.abc import Sequence

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.trace import Link, Status

from helix.privacy.guard import Guard
from helix.privacy.telemetry import ContentWithheldError, mask_or_withhold


class RedactingSpanExporter(SpanExporter):
    """Masks each span's name, attributes, events, links, status and resource before `exporter` receives it.

    A span that is blocked or cannot be checked keeps only its IDs, timestamps and status code.
    """

    def __init__(self, exporter: SpanExporter, guard: Guard | None = None) -> None:
        self._exporter = exporter
        self._guard = guard or Guard("telemetry")

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        """Export masked copies of `spans`."""
        return self._exporter.export([self._mask_span(span) for span in spans])

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Flush the wrapped exporter."""
        return self._exporter.force_flush(timeout_millis)

    def shutdown(self) -> None:
        """Shut the wrapped exporter down."""
        self._exporter.shutdown()

    def _mask_span(self, span: ReadableSpan) -> ReadableSpan:
        content = (
            span.name,
            span.status.description,
            span.attributes,
            span.resource.attributes,
            [(event.name, event.attributes) for event in span.events],
            [link.attributes for link in span.links],
        )
        try:
            name, description, attributes, resource, events, links = mask_or_withhold(self._guard, content)
        except ContentWithheldError as error:
            name, description, attributes, resource, events, links = str(error), None, {}, {}, [], []
        return ReadableSpan(
            name=name,
            context=span.context,
            parent=span.parent,
            resource=Resource(resource, span.resource.schema_url),
            attributes=attributes,
            events=[
                Event(masked[0], masked[1], event.timestamp) for masked, event in zip(events, span.events, strict=False)
            ],
            links=[Link(link.context, masked) for masked, link in zip(links, span.links, strict=False)],
            kind=span.kind,
            status=Status(span.status.status_code, description),
            start_time=span.start_time,
            end_time=span.end_time,
            instrumentation_scope=span.instrumentation_scope,
        )
