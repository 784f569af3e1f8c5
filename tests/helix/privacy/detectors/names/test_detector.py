import subprocess
import sys

import pytest
from marked_text import insert_span_markers, strip_span_markers

from helix.events.errors import ModelUnavailable
from helix.models import ner
from helix.privacy.detectors.names.detector import find_names
from helix.privacy.detectors.normalized_text import MASK_CHARACTER
from helix.privacy.spans import substitute_spans

EXAMPLES_WITH_NAMES = [
    "[Will]",
    "[Tanvir]",
    "ERROR payment failed for [JOHN SMITH] code=402",
    "seed the test database with [bob smith]",
    "[Tesfaye Gebremariam] moved billing to Postgres 17",
    "Waiting on [Nomvula] to merge the config change.",
    "[Will] fixed the API.",
    "[Maria Lopez] moved billing to Postgres 17",
    "[Mark] approved the pull request.",
    "[Will] is on call this week.",
    "[Rose] fixed the flaky test in the API server.",
    "Ask [Will] about the deploy script.",
    "I paired with [Grace] on the parser.",
    "Hey [Mel]! How was the trip?",
    "thanks [priya], that fixed the build",
    "talked to [john] about the api migration",
    "ping [oluwaseun] when the deploy is done",
    "[rahul] wants the config in yaml",
    "[mark] said the tests are flaky",
    "my name is [xiaoling wu]",
    "[Nguyen Van Thanh] owns the billing service.",
    "[Oluwadamilare Adeyinka] wrote the migration script.",
    "[Siddharth] broke the build again.",
    "[Tanvir] is refactoring the auth module.",
    "[Zhang Wei] and [Aoife O'Sullivan] maintain the repo.",
    "# TODO([maria]): remove after the migration",
    "// FIXME: [Kenji] knows why this cache is needed",
    'user = User(name="[Fatima Al-Sayed]", role="admin")',
    '{"first_name": "[Hope]", "last_name": "[Baker]"}',
    '{"message": "hello\\n[Maria Lopez] called"}',
    "Author: [Jan de Vries] <jan@example.com>",
    "Signed-off-by: [Linnea Stone] <ls@example.org>",
    "Co-authored-by: [jdoe42] <jd@example.org>",
    'git config user.name "[Ada Byron]"',
    "cc @[mlopez] and @[sarah-chen] for review",
    "[Sarah Jenkins] restarted Jenkins.",
    "[Julia] said the Julia package is slow.",
    "[Claude Dubois] prefers tabs.",
    "Dr. [Patel] will see you.",
    "My colleague [Ruby] prefers Python.",
    "[Travis] approved the change.",
    "Copyright (c) 2021 [Henrik Lindqvist]",
    "see docs/[Maria_Lopez]_CV.pdf",
    "Accepted publickey for [maria.lopez] from host",
    "Regards,\n[Tobias]",
    "[Jean-Pierre Dupont] joined the team.",
    "[J. R. Hartley] wrote it.",
    "[LOPEZ], [MARIA]",
    "Вчера [Иван Петров] сломал сборку.",
    "Gestern hat [Jürgen Müller] die Datenbank neu gestartet.",
    "| [Dmitri] | backend | on call |",
    "The bug was found by [Kowalczyk] in the parser.",
    "[Bob]'s branch has the fix for the API error.",
    "[Alice] uses vim and [Bob] uses emacs.",
    "The [Maria Lopez] account is locked in the database.",
    "[Caroline]: I went to the support group yesterday.",
    "[田中]さんに確認してください",
    "请联系[王伟]先生",
    "Customer [Thaddeus Okonjo-Whitlock] reported an error in the checkout API.",
    "[Hunter] and [Chase] are reviewing the schema.",
    "Give [Bill] access to the repo.",
    "[Frank] prefers pytest over unittest.",
    "The owner of this module is [Ishaan].",
    "[Xiomara] deployed the fix.",
    "[Jordan] reviewed the code.",
    "[Jasmine] is our new designer.",
    "customer: [MariaLopez]",
    "Talk to [Bob] re: the API",
    "`[Maria Lopez]` is the test user",
]

EXAMPLES_WITHOUT_NAMES = [
    "Mark as resolved. Will retry later.",
    "The last name is None when the field is blank.",
    "Kestra handles the background jobs.",
    "We use Scala, Prettier, Husky and Tailwind.",
    "Claude wrote the tests and Jenkins ran them.",
    "Ask Claude to review the Django models.",
    "Hey Claude, fix the build.",
    "Co-Authored-By: Claude <noreply@anthropic.com>",
    "Mark the test as slow.",
    "Mark tests as slow with the decorator.",
    "Will this work on Windows?",
    "Grant access to the bucket.",
    "May need a retry.",
    "Use Levenshtein distance for fuzzy matching.",
    "Dijkstra's algorithm finds the path.",
    "Format with Black and lint with Ruff.",
    "Cassandra stores the events; Kafka carries them.",
    "Hugo builds the docs.",
    "Jackson serialises the response.",
    "Install Zorblax and run the tests.",
    "## Best Practices",
    "It took 30 ms. Then it failed.",
    "@Override public void run() {}",
    "npm install @types/node @babel/core",
    "@param name the name",
    "I flew to Paris and then to Sydney.",
    "The release is in April or May.",
    "Jenkins is down again.",
    "Travis failed.",
    "We switched from Jasmine to Jest.",
    "I prefer Ruby.",
    "Winston handles logging.",
    "El servidor no responde cuando hay muchas peticiones pendientes.",
    "Die Datenbank wurde gestern neu gestartet und läuft wieder.",
    "Le serveur ne répond pas quand la file est pleine.",
    "Сервер не отвечает. Проверьте настройки.",
    "the max value will be set later",
    "author = request.user",
    "author: str",
    "first_name = models.CharField(max_length=30)",
    "Thanks, Max retries is now 5.",
    "name: Build",
    "Acme Corp signed with Globex in Berlin.",
    "Run a Monte Carlo simulation.",
    "We migrated to Aurora last year.",
    "Deploy Zitadel behind Caddy.",
    "Hello World",
    "Hi there, thanks everyone!",
    "",
    "皆さん、お客さんが来ました",
]


def filter_person_spans(spans):
    return [span for span in spans if span.kind == "PERSON"]


@pytest.fixture
def model_inputs(monkeypatch):
    """Record every text that is passed to the real model."""
    tagger, texts = ner.load_tagger(), []
    classify_tokens = tagger.classify_tokens
    monkeypatch.setattr(tagger, "classify_tokens", lambda batch: texts.extend(batch) or classify_tokens(batch))
    return texts


@pytest.mark.parametrize("example", EXAMPLES_WITH_NAMES + EXAMPLES_WITHOUT_NAMES)
def test_find_names_returns_expected_person_spans(example):
    text = strip_span_markers(example)
    assert insert_span_markers(text, filter_person_spans(find_names([text])[0])) == example


def test_organisations_and_locations_are_distinguished_from_people_and_technologies():
    text = "Maria Lopez left Siemens for a job in Lisbon, where she writes Scala."
    entities = [(text[start:end], kind) for start, end, kind in find_names([text])[0]]
    assert entities == [("Maria Lopez", "PERSON"), ("Siemens", "ORG"), ("Lisbon", "PLACE")]


def test_all_occurrences_of_detected_name_are_reported():
    text = "Thanks, Zorvath! The config is in the Zorvath folder of the repo."
    assert insert_span_markers(text, find_names([text])[0]) == text.replace("Zorvath", "[Zorvath]")


def test_masked_text_has_no_person_spans():
    texts = [strip_span_markers(example) for example in EXAMPLES_WITH_NAMES]
    texts += [
        f"{with_name} {without_name}" for with_name, without_name in zip(texts, EXAMPLES_WITHOUT_NAMES, strict=False)
    ]
    masked_texts = [
        substitute_spans(text, filter_person_spans(spans), lambda *_: MASK_CHARACTER)
        for text, spans in zip(texts, find_names(texts), strict=True)
    ]
    assert all(MASK_CHARACTER in text for text in masked_texts[: len(EXAMPLES_WITH_NAMES)])
    assert [span for spans in find_names(masked_texts) for span in filter_person_spans(spans)] == []


def test_results_are_independent_of_batching():
    texts = [strip_span_markers(example) for example in EXAMPLES_WITH_NAMES + EXAMPLES_WITHOUT_NAMES]
    assert find_names(texts) == [find_names([text])[0] for text in texts]


def test_name_at_end_of_long_line_is_detected_with_small_model_input(model_inputs):
    text = "the build passed and the cache is warm, " * 5000 + "and Kowalczyk approved it"
    [[(start, end, _)]] = find_names([text])
    assert text[start:end] == "Kowalczyk"
    assert 0 < sum(map(len, model_inputs)) < 100


def test_repeated_line_is_classified_once(model_inputs):
    assert len(find_names(["Kowalczyk approved it\n" * 200])[0]) == 200
    assert len(model_inputs) == 1


def test_model_load_failure_raises_model_unavailable(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HELIX_MODELS", str(tmp_path / "file" / "models"))
    monkeypatch.setattr(ner, "load_tagger", ner.NerTagger)
    with pytest.raises(ModelUnavailable):
        find_names(["Kowalczyk approved it"])


def test_text_without_candidate_names_does_not_load_model():
    script = (
        "import sys; from helix.privacy.detectors.names.detector import find_names;"
        "assert find_names(['Use Postgres for billing.']) == [[]]; assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
