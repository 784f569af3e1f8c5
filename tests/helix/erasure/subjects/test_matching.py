import pytest
from stores import open_fake_store

from helix import InvalidInput, Note

SUBJECT_IDENTIFIERS = ("María Lopez", "maria@acme.example", "+44 20 7946 0958", "EMP-2041")
MATCHING_TEXTS = [
    "Maria Lopez moved billing",
    "ask MARIA LÓPEZ about it",
    "thanks to maria lopez!",
    "Reviewer: Lopez, Maria",
    "signed by Maria J. Lopez today",
    "Dr. Maria\nLopez approved",
    "the branch maria-lopez/fix is stale",
    "see /home/maria.lopez/notes",
    "the account MariaLopez92 is locked",
    "Ma\u200bria Lo\u200bpez is in",
    "the form sent Mar&iacute;a L&oacute;pez",
    '{"user": "Mar\\u00eda L\\u00f3pez"}',
    "GET /people/Mar%C3%ADa%20L%C3%B3pez",
    "GET /search?q=Maria+Lopez",
    "write to MARIA@acme.example.",
    "or to maria+alerts@acme.example",
    "call 020 7946 0958 now",
    "call +44 (0)20-7946-0958",
    "tel:+442079460958",
    "badge emp 2041 opens it",
    "Maria's laptop is broken",
    "Ms Lopez is away",
]
NON_MATCHING_TEXTS = [
    "we run MariaDB",
    "write to ana.maria@acme.example or maria@acme.example.org",
    "call +44 161 7946 0958",
    "badge EMP-20417 is lost",
    "build 1442079460958123 failed",
    "John Baker owns the cache",
    f"the page ends in &#{'9' * 5000};",
]


def preview_erasure(store, notes, *identifiers):
    """Store `notes`, and return the texts that erasing `identifiers` would erase and would report as uncertain."""
    normalized_notes = [note if isinstance(note, Note) else Note(note) for note in notes]
    texts = {
        memory.id: note.text
        for memory, note in zip(store.remember_many(normalized_notes), normalized_notes, strict=True)
    }
    report = store.erase_subject(*identifiers, dry_run=True)
    return [texts[memory_id] for memory_id in report.erased], [texts[memory_id] for memory_id in report.uncertain]


@pytest.fixture(params=["real_detectors", "fake_detectors"])
def subject_store(request, tmp_path):
    """A store with the real detectors or with fake ones. Matching must not depend on what was masked."""
    if request.param == "real_detectors":
        yield request.getfixturevalue("store")
    else:
        with open_fake_store(tmp_path / "home") as store:
            yield store


def test_all_identifier_variants_match_without_false_positives(subject_store):
    assert (
        preview_erasure(subject_store, MATCHING_TEXTS + NON_MATCHING_TEXTS, *SUBJECT_IDENTIFIERS)[0] == MATCHING_TEXTS
    )


def test_namesake_is_retained_and_first_name_is_resolved_by_thread(subject_store):
    notes = [
        Note("Maria Lopez joined the call", thread="one"),
        Note("Maria said the budget is fine", thread="one"),
        Note("Maria Garcia joined the call", thread="two"),
        Note("Maria said the roof leaks", thread="two"),
        "Carlos Lopez, Maria Garcia and others met",
        "Maria has a new desk",
    ]
    erased, uncertain = preview_erasure(subject_store, notes, "Maria Lopez")
    assert erased == ["Maria Lopez joined the call", "Maria said the budget is fine"]
    assert uncertain == ["Maria has a new desk"]
    ambiguous = subject_store.erase_subject("maria", dry_run=True)
    assert len(ambiguous.uncertain) == 3


def test_first_name_in_unrelated_conversation_is_uncertain(subject_store):
    notes = [
        Note("Maria Lopez moved billing"),
        Note("This is Maria, and I am vegetarian", speaker="guest", thread="support"),
        Note("Ask Maria about billing", speaker="user", thread="session", scope="project:shop"),
    ]
    assert preview_erasure(subject_store, notes, "Maria Lopez") == ([notes[0].text, notes[2].text], [notes[1].text])


def test_fields_match_and_first_name_in_another_user_scope_is_uncertain(subject_store):
    notes = [
        Note("I like tea", speaker="Maria Lopez"),
        Note("tagged", tags=["maria@acme.example"]),
        Note("filed", source="/hr/Maria_Lopez.md"),
        Note("scoped", scope="user:maria@acme.example"),
        Note("My sister Maria visits", scope="user:7"),
    ]
    erased, uncertain = preview_erasure(subject_store, notes, *SUBJECT_IDENTIFIERS)
    assert (erased, uncertain) == (["I like tea", "tagged", "filed", "scoped"], ["My sister Maria visits"])


def test_name_of_common_words_does_not_match_ordinary_sentences(subject_store):
    notes = ["Will Jenkins wrote the parser", "It will rain", "Will it build?", "The Jenkins job is red"]
    assert preview_erasure(subject_store, notes, "Will Jenkins")[0] == notes[:1]


def test_non_latin_scripts_and_expanded_umlauts_match(subject_store):
    notes = ["会議は田中太郎さんが進めます", "田中花子は休みです", "Joerg Mueller hat angerufen", "Иван Петров ушёл"]
    assert preview_erasure(subject_store, notes, "田中 太郎", "Jörg Müller", "иван петров")[0] == [notes[0], *notes[2:]]


@pytest.mark.parametrize("identifiers", [(), ("",), ("x",), ("@@",), (7,)])
def test_invalid_identifiers_are_rejected(tmp_path, identifiers):
    with open_fake_store(tmp_path / "a") as store, pytest.raises(InvalidInput):
        store.erase_subject(*identifiers)


def test_account_name_of_initial_and_family_name_is_uncertain(subject_store):
    account_texts = [
        "ping @mlopez about the cache",
        "the login MLopez2 is locked",
        "owner: lopezm",
        "mail mlopez@acme.example",
    ]
    assert preview_erasure(subject_store, [*account_texts, "ping @jlopez about the queue"], "Maria Lopez") == (
        [],
        account_texts,
    )
    assert preview_erasure(subject_store, ["the train is late", "ask @train"], "Tom Rain") == ([], ["ask @train"])
