import io
import logging

import pytest

from helix import RedactingFilter
from helix.privacy.guard import Guard
from helix.privacy.policy import Policy

EMAIL = "ines.okafor@fastmail.com"


def create_logger(guard=None):
    output = io.StringIO()
    handler = logging.StreamHandler(output)
    handler.setFormatter(logging.Formatter("%(levelname)s %(message)s %(who)s", defaults={"who": "-"}))
    handler.addFilter(RedactingFilter(guard))
    logger = logging.Logger("app")
    logger.addHandler(handler)
    return logger, output


def test_message_traceback_and_extra_are_masked():
    logger, output = create_logger()
    try:
        raise ValueError(f"no such user {EMAIL}")
    except ValueError:
        logger.exception("100%% failed for %s", EMAIL, extra={"who": {"email": EMAIL}})
    assert output.getvalue().startswith("ERROR 100% failed for ‹EMAIL:")
    assert output.getvalue().count("‹EMAIL:") == 3
    assert EMAIL not in output.getvalue()


class FailingGuard(Guard):
    def _detect_spans(self, texts, *, names):
        raise RuntimeError(texts)


@pytest.mark.parametrize(
    ("guard", "template"),
    [
        (FailingGuard("telemetry"), "%s"),
        (Guard("telemetry", Policy.parse("[telemetry]\ncontact = 'block'")), "%s"),
        (None, "%d"),
    ],
)
def test_content_is_withheld_when_masking_fails(guard, template, capsys):
    logger, output = create_logger(guard)
    logger.warning(template, EMAIL, extra={"who": EMAIL})
    assert output.getvalue().startswith("WARNING [withheld by Helix")
    assert EMAIL not in output.getvalue() + capsys.readouterr().err


def test_logging_detector_does_not_recurse():
    class LoggingGuard(Guard):
        def _detect_spans(self, texts, *, names):
            logger.warning("scanning %s", texts)
            return super()._detect_spans(texts, names=names)

    logger, output = create_logger(LoggingGuard("telemetry"))
    logger.warning(EMAIL)
    assert "WARNING ‹EMAIL:" in output.getvalue()
    assert EMAIL not in output.getvalue()
