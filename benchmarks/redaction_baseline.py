"""The baseline of `benchmarks.redaction`: Presidio with en_core_web_lg at threshold 0.4, and default detect-secrets.

It runs in a separate environment. It reads a JSON object of text lists from stdin, and writes each list's spans and
scan time in seconds to stdout.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import tldextract
from detect_secrets import SecretsCollection
from detect_secrets.settings import default_settings
from presidio_analyzer import AnalyzerEngine

# Dates, locations, groups and URLs are not private in themselves, and Helix does not mask them either.
_IGNORED_ENTITIES = {"DATE_TIME", "LOCATION", "NRP", "ORGANIZATION", "URL"}


def main() -> None:
    """Scan every text."""
    # Presidio's email check would otherwise download a list of domain suffixes.
    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
    analyzer = AnalyzerEngine()
    entities = [entity for entity in analyzer.get_supported_entities("en") if entity not in _IGNORED_ENTITIES]
    results = {}
    with tempfile.TemporaryDirectory() as directory, default_settings() as settings:
        # Verification would send each detected secret to its vendor.
        settings.disable_filters("detect_secrets.filters.common.is_ignored_due_to_verification_policies")
        text_path = Path(directory, "text.txt")

        def scan_text(text: str) -> list[tuple[int, int]]:
            spans = [(match.start, match.end) for match in analyzer.analyze(text, "en", entities, score_threshold=0.4)]
            text_path.write_text(text, encoding="utf-8")
            secrets = SecretsCollection()
            secrets.scan_file(str(text_path))
            values = [secret.secret_value for _, secret in secrets if secret.secret_value]
            return spans + [(offset, offset + len(value)) for value in values if (offset := text.find(value)) >= 0]

        scan_text("Warm up with Maria Lopez.")
        for name, texts in json.load(sys.stdin).items():
            start_time = time.perf_counter()
            results[name] = [scan_text(text) for text in texts], time.perf_counter() - start_time
    json.dump(results, sys.stdout)


if __name__ == "__main__":
    main()
