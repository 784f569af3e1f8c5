import pytest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Link

from helix.privacy.guard import Guard
from helix.privacy.otel import RedactingSpanExporter

EMAIL = "ines.okafor@fastmail.com"


def export_span(guard=None):
    exporter = InMemorySpanExporter()
    provider = TracerProvider(resource=Resource({"owner": EMAIL}), shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(RedactingSpanExporter(exporter, guard)))
    tracer = provider.get_tracer("app")
    link = Link(tracer.start_span("earlier").get_span_context(), {"by": EMAIL})
    attributes = {"to": [EMAIL], "tries": 3}
    with pytest.raises(ValueError), tracer.start_as_current_span(f"mail {EMAIL}", None, links=[link]) as span:
        span.set_attributes(attributes)
        raise ValueError(EMAIL)
    assert provider.force_flush()
    [exported_span] = exporter.get_finished_spans()
    provider.shutdown()
    assert (exported_span.context, exported_span.end_time, exported_span.status.is_ok) == (
        span.context,
        span.end_time,
        False,
    )
    assert EMAIL in span.to_json()
    assert EMAIL not in exported_span.to_json()
    return exported_span


def test_all_span_fields_are_masked():
    span = export_span()
    placeholder = span.name.removeprefix("mail ")
    assert dict(span.attributes) == {"to": (placeholder,), "tries": 3}
    assert span.links[0].attributes["by"] == span.events[0].attributes["exception.message"] == placeholder


def test_content_is_withheld_when_detector_fails():
    class FailingGuard(Guard):
        def _detect_spans(self, texts, *, names):
            raise RuntimeError(texts)

    span = export_span(FailingGuard("telemetry"))
    assert span.name.startswith("[withheld")
    assert not span.attributes
