"""Rule-based entity extraction."""

import pytest

from helix.events.bodies import Content
from helix.projections.entities import extract_content_entities


def extract_entities(text, **fields):
    return {(entity.kind, entity.name) for entity in extract_content_entities(Content(text, **fields))}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("We moved from postgresql to MySQL on k8s", {"Postgres", "MySQL", "Kubernetes"}),
        ("The app is React Native, the server node.js and C++", {"React Native", "Node.js", "C++"}),
        ("Go to the shop in spring. Express your thanks and react to it.", set()),
        ("Go is used for the agent, and we like Express", {"Go", "Express"}),
        ("call redis_client or os.docker", set()),
    ],
)
def test_technologies_are_distinguished_from_common_words(text, expected):
    assert extract_entities(text) == {("technology", name) for name in expected}


def test_files_are_distinguished_from_urls_and_code():
    text = r"See ./src/app.py:12, docs\db.md and .env, not https://example.com/a.js, console.log or self.db."
    assert extract_entities(text) == {("file", "src/app.py"), ("file", "docs/db.md"), ("file", ".env")}


def test_packages_are_extracted_from_commands_pins_and_imports():
    text = "Run `cargo add anyhow thiserror`, pin tenacity==8.2 and cargo add it later.\nimport x from '@acme/ui';"
    package_names = {name for kind, name in extract_entities(text) if kind == "package"}
    assert package_names == {"anyhow", "thiserror", "tenacity", "@acme/ui"}


def test_person_is_placeholder_and_known_product_is_technology():
    entities = (("ORG", "Acme Corp"), ("ORG", "Datadog"), ("PLACE", "Lisbon"))
    assert extract_entities("hello ‹EMAIL:0123456789›", speaker="‹PERSON:0123456789›", entities=entities) == {
        ("person", "‹PERSON:0123456789›"),
        ("organisation", "Acme Corp"),
        ("technology", "Datadog"),
        ("place", "Lisbon"),
    }
