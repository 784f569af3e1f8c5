import re

from hypothesis import given
from hypothesis import strategies as st

from helix.events.bodies import Content
from helix.events.placeholders import PLACEHOLDER_PATTERN
from helix.projections.memories import MemoryRow
from helix.summaries.extractive import build_extractive_summary
from helix.summaries.topics import THREAD_TOPIC_KIND, Topic

REPLY = """Perfect! I've added retries to the webhook sender:

## How to use

1. Open the settings page and pick a number of attempts for each hook

```python
for attempt in range(3):
    send_the_request_again(attempt)
```

| Attempt | Delay between the two calls |

Let me know if you would like me to change anything else!

Edited: hooks/sender.py"""


def build_rows(*contents):
    contents = [Content(content) if isinstance(content, str) else content for content in contents]
    return [
        MemoryRow(n, bytes([n % 256, n // 256]), b"", n, False, False, (), content)
        for n, content in enumerate(contents, 1)
    ]


def build_turn(speaker, text):
    return Content(text, type="episode", speaker=speaker, thread="t")


def test_short_memories_are_whole_deduplicated_and_latest_decision_first():
    rows = build_rows(
        "We decided on MySQL.",
        "Backups run at 02:00. They go to S3, e.g. bucket one.\nKeep 30 of them",
        Content("Billing uses Postgres.", type="decision"),
        "The port is 5432",
        "The port is 5433",
        "Thanks! the port is 5433.",
    )
    summary = build_extractive_summary(rows)
    assert summary.text.split("\n") == [
        "- Billing uses Postgres.",
        "- We decided on MySQL.",
        "- the port is 5433.",
        "- The port is 5432",
        "- Backups run at 02:00. They go to S3, e.g. bucket one. Keep 30 of them",
    ]
    assert summary.cites == tuple(rows[index].id for index in (2, 0, 5, 3, 1))
    assert build_extractive_summary(rows[::-1]) == summary


def test_deduplication_retains_context_dependent_sentences():
    text = build_extractive_summary(
        build_rows("Billing is in Go. It runs on port 80.", "Search is in Rust. It runs on port 80.")
    ).text
    assert text.count("It runs on port 80.") == 2
    text = build_extractive_summary(
        build_rows("The API uses JWT tokens. Shipped in May.", "The API uses JWT tokens. Keys rotate.")
    ).text
    assert text == "- The API uses JWT tokens. Keys rotate.\n- Shipped in May."


def test_conversation_summary_has_requests_results_and_rules_without_boilerplate():
    rows = build_rows(
        build_turn("user", "add retries to the webhook sender"),
        build_turn("assistant", REPLY),
        build_turn("user", "Never log the payload of a hook"),
        build_turn("assistant", "You're absolutely right!"),
        build_turn("user", "now make the delay configurable"),
        build_turn("assistant", "Done. The delay is now read from `HOOK_DELAY`."),
    )
    assert build_extractive_summary(rows, Topic(THREAD_TOPIC_KIND, "t")).text.split("\n") == [
        "Conversation of 1970-01-01:",
        "- user: Never log the payload of a hook",
        "- user: now make the delay configurable",
        "- assistant: The delay is now read from `HOOK_DELAY`.",
        "- user: add retries to the webhook sender",
        "- assistant: I've added retries to the webhook sender. Edited: hooks/sender.py",
    ]


def test_line_breaks_become_separators_unless_word_wrapped():
    wrapped = "Devices exchange their events through any shared folder, such as iCloud\nDrive or a stick"
    steps = "To deploy:\n1. tag the release\n2. run `make deploy`\n3. Watch the graphs"
    assert build_extractive_summary(build_rows(wrapped, steps)).text.split("\n") == [
        "- To deploy: tag the release; run `make deploy`; Watch the graphs",
        "- Devices exchange their events through any shared folder, such as iCloud Drive or a stick",
    ]


def test_document_summary_follows_headings_and_omits_code_and_tables():
    sections = [
        "Runbook\n\nThis covers the shop's servers.",
        "Runbook > Cache\n\nThe cache is flushed on each deploy.\n\n| Key | Size |\n|---|---|\n| carts | 2 GB |",
        "Runbook > Queue\n\n```sh\ndrain\nstop\n```\n\n![The graph](queue.png)\n\nWorkers retry three times.",
        "Runbook > Who is paged?\n\nThe team on call.",
    ]
    rows = build_rows(*(Content(text, thread="file:runbook.md", source="/runbook.md") for text in sections))
    assert build_extractive_summary(rows, Topic(THREAD_TOPIC_KIND, "file:runbook.md")).text.split("\n") == [
        "From runbook.md:",
        "- Runbook: This covers the shop's servers.",
        "- Cache: The cache is flushed on each deploy.",
        "- Queue: Workers retry three times.",
        "- Who is paged? The team on call.",
    ]


def test_budget_truncation_retains_old_decision():
    notes = [f"Service s{n} of team t{n} listens on port {n} behind proxy p{n}." for n in range(1000)]
    summary = build_extractive_summary(build_rows("We decided to sign every release.", *notes))
    assert summary.text.startswith("- We decided to sign every release.")
    assert len(summary.text) < 7000


_TEXT_FRAGMENTS = [
    "‹PERSON:0123456789›",
    ". ",
    "\n",
    "```",
    "Word ",
    "- ",
    "**",
    "字" * 190,
    ":",
    "We decided ",
    "x" * 390,
]


@given(
    st.lists(
        st.lists(st.sampled_from(_TEXT_FRAGMENTS), max_size=40).map(lambda fragments: "".join(fragments) + "z"),
        min_size=1,
        max_size=4,
    )
)
def test_every_line_cites_a_source_and_no_placeholder_is_split(texts):
    for topic in (None, Topic(THREAD_TOPIC_KIND, "t")):
        summary = build_extractive_summary(build_rows(*texts), topic)
        assert len(summary.text.split("\n")) == len(summary.cites) > 0
        assert not re.search("[‹›]", PLACEHOLDER_PATTERN.sub("", summary.text))
