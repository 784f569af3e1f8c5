"""The HTML report. Set HELIX_SCREENSHOTS to a directory to save Chromium's screenshots and PDF there."""

import html
import os
import random
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from audit_copies import (
    build_folder_files,
    create_first_device,
    replace_header_fields,
    write_device_folder,
    write_folder,
)
from devices import exchange_until_converged, get_log
from stores import generate_api_key, generate_card_number

from helix import Note
from helix.audit import Audit
from helix.audit.diagrams import build_cascade_diagram
from helix.events.event import Redaction, Source
from helix.events.store.writer import open_event_writer
from helix.storage.model_provider import ModelOverrides

NOTE_TEMPLATES = [
    "The build cache is cleared on day {n} of the month.",
    "Retry the flaky checkout test {n} times before failing.",
    "Maria Lopez reviews the migrations of batch {n}.",
    "Alerts of queue {n} go to oncall{n}@example.com.",
    "Tom Becker wants report {n} by Friday; call +1 415 555 0132.",
]
# Writes the number of overflowing elements and of fetched resources to the page title.
LAYOUT_PROBE_SCRIPT = """<script>addEventListener("load", () => {
  const width = document.documentElement.clientWidth;
  const wide = [...document.querySelectorAll("body *")].filter(e => e.getBoundingClientRect().right > width + 1);
  document.title = `wide ${wide.length} fetched ${performance.getEntriesByType("resource").length}`;
})</script>"""


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """The (keyless, member) reports of a three-device store with one pending erasure."""
    root, rng = tmp_path_factory.mktemp("pending"), random.Random(3)
    with create_first_device(root, ModelOverrides()) as (device_a, clock, join_device):
        devices, certificates = [device_a], []
        for day in range(42):
            if day in (5, 16):
                devices.append(join_device("desktop" if day == 5 else "build-server"))
                exchange_until_converged(*devices)
            for device in devices[: 2 if day > 35 else 3] * (day % 7 < 5):
                notes = (Note(rng.choice(NOTE_TEMPLATES).format(n=rng.randrange(999))) for _ in range(rng.randrange(4)))
                device.remember_many(notes)
            if day == 9:
                device_a.set_policy('profiles = ["gdpr"]')
            if day == 20:
                device_a.reveal(
                    device_a.remember(f"Deploy with {generate_api_key(1)} and pay with {generate_card_number(1)}.").id
                )
            if day == 27:
                certificates.append(
                    device_a.certificate(device_a.erase(device_a.remember("Ana Silva left the team.").id), "DSR-1017")
                )
                exchange_until_converged(*devices)
            if day == 34:
                texts = ["Priya Shah owns billing.", "Priya Shah is on call in July.", "Billing runs on Postgres 17."]
                first_id, second_id, unrelated_id = (device_a.remember(text).id for text in texts)
                device_a.summarize([device_a.summarize([first_id, second_id, unrelated_id]).id, unrelated_id])
                device_a.summarize([second_id])
                exchange_until_converged(*devices)
            if day == 39:
                certificates.append(device_a.certificate(device_a.erase(first_id, second_id), "DSR-1042"))
            clock.advance(1)
        exchange_until_converged(*devices[:2])
        with (
            Audit(write_device_folder(device_a, root / "team-memory")) as keyless_audit,
            device_a.audit(root / "team-memory") as member_audit,
        ):
            return keyless_audit.report(certificates), member_audit.report(certificates)


def extract_text(page):
    return " ".join(html.unescape(re.sub(r"(?s)<style>.*?</style>|<[^>]*>", " ", page)).split())


def test_report_starts_with_verdict_and_contains_no_content(reports):
    keyless_report, member_report = reports
    text = extract_text(keyless_report.html)
    assert keyless_report.ok and keyless_report.verdict == "The log is intact, but 1 erasure is not complete."
    expected_order = [
        keyless_report.verdict,
        "has yet to confirm 1 erasure",
        "Devices",
        "DSR-1042",
        "recomputed without it",
        "DSR-1017",
    ]
    expected_order += [
        "Masked data",
        "PERSON",
        "Set the privacy policy",
        "Revealed a masked original",
        "Forks",
        "cannot prove",
    ]
    assert re.search(".*".join(map(re.escape, expected_order)), text)
    assert "build-server" in member_report.html and "build-server" not in keyless_report.html
    assert not any(word in member_report.html for word in ("Priya", "Maria", "Postgres", "‹"))
    assert not re.search(r"<script|<link|<img|\bsrc=|url\(|@import|href=\"[^#]", member_report.html)


def test_report_of_invalid_copy_starts_with_faults(history, tmp_path):
    frames = [*history.frames[:-1], replace_header_fields(history.frames[-1], time=1)]
    with Audit(write_folder(tmp_path / "f", build_folder_files(history.store_id, frames))) as audit:
        report = audit.report([history.certificate])
    assert (report.ok, report.exit_code) == (False, 11)
    expected_order = [
        "does not pass",
        "changed after it was signed",
        "was revoked without",
        frames[-1].id.hex()[:12],
        "branches",
    ]
    assert re.search(".*".join(expected_order), extract_text(report.html))


def test_report_fails_for_empty_copy_and_modified_certificate(history, folder, tmp_path):
    with Audit(write_folder(tmp_path / "f", build_folder_files(history.store_id, []))) as audit:
        assert audit.report().outcome == "gap"
    with Audit(folder) as audit:
        report = audit.report([history.certificate.replace("1042", "1043")])
    assert report.outcome == "tampering" and "DSR-" not in report.html


def test_stored_markup_is_escaped(first_device, tmp_path):
    device_a, _, join_device = first_device
    markup = "<img src=x onerror=a()>"
    exchange_until_converged(device_a, join_device("a&b'{{7}}"))
    memory = device_a.remember("The cache is Redis.")
    with open_event_writer(get_log(device_a)) as writer:
        writer.add_event(markup)
        version = Source(bytes.fromhex(memory.id), bytes.fromhex(memory.version))
        ingest = writer.add_event(
            "ingest",
            body=get_log(device_a).decrypt_body(get_log(device_a).get_events([version.version])[0]),
            memories=[bytes(16)],
        )
        body = get_log(device_a).decrypt_body(get_log(device_a).get_events_by_memory([version.memory])[1])
        writer.add_event(
            "redact",
            body=body,
            public=Redaction({markup: 1}),
            memories=[bytes(16)],
            sources=[Source(bytes(16), ingest.id)],
        )
    with device_a.audit(write_device_folder(device_a, tmp_path / "f")) as audit:
        page = audit.report().html
    assert "<img" not in page and extract_text(page).count(markup) == 2
    assert "a&amp;b&#39;{{7}}" in page


def test_report_size_is_bounded(first_device):
    device_a, _, _ = first_device
    memories = device_a.remember_many(Note(f"Fact {index}.") for index in range(700))
    with open_event_writer(get_log(device_a)) as writer:
        for memory in memories:
            writer.add_event("reveal", memories=[bytes.fromhex(memory.id)])
            writer.add_event("erase", public={}, memories=[bytes.fromhex(memory.id)])
    with device_a.audit() as audit:
        page, (erasure, *_) = audit.report().html, audit.erasure().erasures
    assert len(page) < 150_000 and "488 more are omitted" in page and "675 more are omitted" in page
    erased, summaries = tuple(map(str, range(5000))), {f"s{index}": "recomputed" for index in range(5000)}
    cascade = {memory: (f"s{memory}",) for memory in erased}
    diagram = build_cascade_diagram(replace(erasure, erased=erased, summaries=summaries, cascade=cascade))
    assert len(diagram.nodes) == 12 and sum(node.collapsed_count or 1 for node in diagram.nodes) == 10_000


@pytest.mark.programs
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_report_fits_desktop_and_print_width_in_chromium(reports, tmp_path):
    output_directory = Path(os.environ.get("HELIX_SCREENSHOTS", tmp_path))
    page, probed_page = output_directory / "report.html", tmp_path / "probed.html"
    page.write_text(reports[1].html, encoding="utf-8")
    probed_page.write_text(re.sub(r"<meta http-equiv[^>]*>", LAYOUT_PROBE_SCRIPT, reports[1].html), encoding="utf-8")

    def run_chromium(file, *arguments):
        flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
        flags += ["--disable-component-update", "--disable-sync", "--hide-scrollbars"]
        flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        profile = tmp_path / f"profile{len(list(tmp_path.iterdir()))}"
        command = [shutil.which("chromium"), *flags, f"--user-data-dir={profile}", *arguments, file.as_uri()]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout

    for width in (1100, 680):  # 680 is A4 within its margins
        screenshot = output_directory / f"report-{width}.png"
        dom = run_chromium(probed_page, f"--window-size={width},3000", f"--screenshot={screenshot}", "--dump-dom")
        assert "<title>wide 0 fetched 0</title>" in dom and screenshot.stat().st_size > 50_000
    run_chromium(page, f"--print-to-pdf={output_directory / 'report.pdf'}", "--no-pdf-header-footer")
    assert 2 <= len(re.findall(rb"/Type /Page\b", (output_directory / "report.pdf").read_bytes())) <= 4
