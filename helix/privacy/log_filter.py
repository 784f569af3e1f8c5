"""A `logging` filter that masks log records."""

import logging

from helix.models.ner import load_tagger
from helix.privacy.guard import Guard
from helix.privacy.telemetry import ContentWithheldError, mask_or_withhold

_STANDARD_RECORD_ATTRIBUTES = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}


class RedactingFilter(logging.Filter):
    """Masks a record's message, traceback, stack and `extra` fields, or withholds them if masking fails.

    Add it to handlers: a filter on a logger does not receive the records of child loggers. With
    `store.guard("telemetry")` as `guard`, it applies the store's policy and masks the store's known values.
    """

    def __init__(self, guard: Guard | None = None) -> None:
        super().__init__()
        self._guard = guard or Guard("telemetry")
        # The model download logs while holding a lock, so it must finish before any record needs the model.
        load_tagger().network.load_model()

    def filter(self, record: logging.LogRecord) -> bool:
        """Mask `record` in place. Always return True, so that its time and level are still logged."""
        extra = {name: value for name, value in vars(record).items() if name not in _STANDARD_RECORD_ATTRIBUTES}
        try:
            texts, extra = mask_or_withhold(self._guard, (_format_record_texts(record), extra))
        except ContentWithheldError as error:
            texts, extra = (str(error), None, None), dict.fromkeys(extra, "[withheld]")
        for name in vars(record).keys() - _STANDARD_RECORD_ATTRIBUTES:
            delattr(record, name)
        vars(record).update(extra)
        record.message, record.exc_text, record.stack_info = texts
        # Formatters would rebuild the unmasked text from these attributes.
        record.msg, record.args, record.exc_info = record.message, (), None
        return True


def _format_record_texts(record: logging.LogRecord) -> tuple[str, str | None, str | None]:
    """Return the formatted message, traceback and stack of `record`."""
    try:
        traceback = logging.Formatter().formatException(record.exc_info) if record.exc_info else record.exc_text
        return record.getMessage(), traceback, record.stack_info
    except Exception:
        # The handler's own error report would print the unmasked arguments.
        raise ContentWithheldError("[withheld by Helix: the arguments do not match the format string]") from None
