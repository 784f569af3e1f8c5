"""Generation of texts that each contain one secret. Values are generated at run time, so that none is committed."""

import base64
import json
import string
from collections.abc import Callable, Iterator
from random import Random
from textwrap import wrap
from typing import NamedTuple
from urllib.parse import quote

HEX = "0123456789abcdef"
B36 = string.ascii_lowercase + string.digits
B62 = string.ascii_letters + string.digits
B64 = B62 + "+/"
B64URL = B62 + "_-"
B32 = string.ascii_uppercase + "234567"

# A format is a sequence of literal strings and (alphabet, length) pairs.
_VENDOR_FORMATS: list[tuple[str | tuple[str, int], ...]] = [
    ("sk-ant-api03-", (B64URL, 93), "AA"),
    ("sk-ant-oat01-", (B64URL, 60)),
    ("sk-proj-", (B64URL, 58), "T3Blbk" + "FJ", (B64URL, 58)),
    ("sk-or-v1-", (HEX, 64)),
    ("sk-", (HEX, 32)),
    ("AIza", (B64URL, 35)),
    ("AQ.Ab8RN6", (B64URL, 44)),
    ("GOCSPX-", (B64URL, 28)),
    ("ya29.", (B64URL, 120)),
    ("1//0", (B64URL, 70)),
    ("gsk_", (B62, 52)),
    ("xai-", (B64URL, 80)),
    ("hf_", (string.ascii_letters, 34)),
    ("r8_", (B62, 37)),
    ("csk-", (B36, 48)),
    ("lsv2_pt_", (HEX, 32), "_", (HEX, 10)),
    ("pcsk_", (B62, 6), "_", (B62, 63)),
    ("ghp_", (B62, 36)),
    ("ghs_", (B62, 8), "_", (B64URL, 90), ".", (B64URL, 200), ".", (B64URL, 90)),
    ("github_pat_", (B62, 22), "_", (B62, 59)),
    ("glpat-", (B64URL, 20)),
    ("glpat-", (B64URL, 40), ".", (B36, 9)),
    ("ATATT3", (B64URL, 177), "=", (HEX.upper(), 8)),
    ("npm_", (B62, 36)),
    ("pypi-AgEIcHlwaS5vcmc", (B64URL, 90)),
    ("rubygems_", (HEX, 48)),
    ("dckr_pat_", (B64URL, 27)),
    ("CCIPAT_", (B62, 22), "_", (B36, 40)),
    ("AKIA", (B32, 16)),
    ("ABSK", (B64, 120), "=="),
    ((B62, 3), "8Q~", (B62 + "_~.-", 33), "a"),
    ("dop_v1_", (HEX, 64)),
    ("fm2_", (B64, 140)),
    ("sbp_", (HEX, 40)),
    ("pscale_pw_", (B64URL + ".=", 42), "a"),
    ("dapi", (HEX, 32), "-2"),
    ("hvs.", (B64URL, 95)),
    ((B62, 14), ".atlasv1.", (B64URL, 67)),
    ("pul-", (HEX, 40)),
    ("dp.pt.", (B62, 43)),
    ("tskey-auth-", (B62, 12), "-", (B62, 32)),
    ("sk_live_", (B62, 24)),
    ("whsec_", (B62, 32)),
    ("shpat_", (HEX, 32)),
    ("xoxb-", (string.digits, 12), "-", (string.digits, 13), "-", (B62, 24)),
    ("xapp-1-A", (B32, 10), "-", (string.digits, 13), "-", (HEX, 64)),
    ("M", (B62, 25), ".", (B64URL, 6), ".", (B64URL, 38)),
    ((string.digits, 10), ":A", (B64URL, 34)),
    ("SK", (HEX, 32)),
    ("SG.", (B64URL, 22), ".", (B64URL, 43)),
    ((HEX, 32), "-us14"),
    ("glsa_", (B62, 32), "_", (HEX, 8)),
    ("NRAK-", (B32, 27)),
    ("ntn_", (string.digits, 11), (B62, 35)),
    ("PMAK-", (HEX, 24), "-", (HEX, 34)),
    ("AGE-SECRET-KEY-1", (B32, 58)),
]
_UNKNOWN_VENDOR_FORMATS: list[tuple[str | tuple[str, int], ...]] = [
    ((B62, 24),),
    ((B62, 32),),
    ((B62, 48),),
    ((B64, 40),),
    ((B64, 43), "="),
    ((B64URL, 43),),
    ((B36, 40),),
    ((B32, 32),),
    ("acme_live_", (B62, 28)),
    ("zq_", (HEX, 40)),
]
# Without a secret label, these are indistinguishable from digests or ids.
_AMBIGUOUS_FORMATS: list[tuple[str | tuple[str, int], ...]] = [
    ((HEX, 32),),
    ((HEX, 40),),
    ((HEX, 64),),
    ((B62, 16),),
    ((B36, 20),),
    ((HEX, 8), "-", (HEX, 4), "-4", (HEX, 3), "-a", (HEX, 3), "-", (HEX, 12)),
]
_PASSWORD_WORDS = [
    "maple",
    "otter",
    "velvet",
    "harbor",
    "pickle",
    "tiger",
    "winter",
    "lantern",
    "biscuit",
    "falcon",
    "orchid",
]

_UNLABELLED_TEMPLATES = [
    "@@",
    "here you go: @@",
    "I pasted @@ into the form and it still fails.",
    "Is `@@` the one for staging?",
    "# old one, do not use: @@",
    "2026-03-01T10:22:31Z WARN upstream rejected @@ (401)",
    '{"args": ["deploy", "@@"], "retries": 3}',
    '{"output": "done\\n@@\\nexit 0"}',
    'client = Client("@@")',
    "./deploy.sh prod @@ --verbose",
    "https://api.acme.test/v2/items?limit=5&t=@@&page=2",
    "| staging | @@ | eu-west-1 |",
    "\x1b[32m@@\x1b[0m",
    "请用@@登录",
]
_SECRET_LABEL_TEMPLATES = [
    "export SERVICE_API_KEY=@@",
    'SIGNING_SECRET="@@"',
    "auth:\n  token: @@\n  ttl: 3600",
    '{"clientSecret": "@@", "tenant": "main"}',
    '{"body": "{\\"access_token\\": \\"@@\\"}"}',
    "const apiKey: string = '@@';",
    '<add key="ApiKey" value="@@" />',
    "- name: WEBHOOK_SECRET\n  value: @@",
    "curl -H 'Authorization: Bearer @@' https://api.acme.test/me",
    "curl -H 'X-Api-Key: @@' https://api.acme.test/me",
    "Cookie: theme=dark; sid=@@; lang=en",
    "GET /v1/search?q=shoes&api_key=@@&page=2 HTTP/1.1",
    "acme sync --token @@ --force",
    "ENV REGISTRY_TOKEN @@",
    'key = os.environ.get("MAPS_API_KEY", "@@")',
    "The API key for the staging account is @@.",
    "Use @@ as the token until Friday.",
    "I rotated the webhook secret, the new one is @@",
    "User name,Secret access key\nci,@@",
]
_PASSWORD_LABEL_TEMPLATES = [
    "DB_PASSWORD=@@",
    "smtp:\n  user: mailer\n  password: @@\n",
    '{"user": "admin", "password": "@@"}',
    "conn = connect(host='db', user='app', passwd='@@')",
    "spring.datasource.password=@@",
    "<password>@@</password>",
    "Server=db;User Id=sa;Password=@@;Encrypt=true",
    "postgresql://app:@@@db.internal:5432/shop",
    "redis://:@@@cache:6379/0",
    "mysql -u root -p@@ shop",
    "sshpass -p '@@' ssh deploy@bastion",
    "curl -u admin:@@ https://ci.acme.test/api",
    "docker login -u ci --password @@ registry.acme.test",
    "CREATE USER app IDENTIFIED BY '@@';",
    "machine git.acme.test login ci password @@",
    "The password is @@",
    "my password for the staging box is @@, don't share it",
    "I changed the admin password to @@ yesterday.",
    "Log in as root with password @@ and run the script.",
    "@@ is the wifi password",
]


class SecretCase(NamedTuple):
    """A generated text, the secret that it contains, and the secret's category."""

    text: str
    secret: str
    category: str


def generate_value(random: Random, *parts: str | tuple[str, int]) -> str:
    """Return a random value made of `parts`: literal strings and (alphabet, length) pairs."""
    return "".join(part if isinstance(part, str) else "".join(random.choices(part[0], k=part[1])) for part in parts)


def generate_cases(count: int, seed: int = 0) -> Iterator[SecretCase]:
    """Yield `count` generated texts, cycling through the categories of secret."""
    random = Random(seed)
    token_templates = _UNLABELLED_TEMPLATES + _SECRET_LABEL_TEMPLATES
    categories: list[tuple[str, Callable[[], str], list[str]]] = [
        ("vendor token", lambda: generate_value(random, *random.choice(_VENDOR_FORMATS)), token_templates),
        ("unknown token", lambda: generate_value(random, *random.choice(_UNKNOWN_VENDOR_FORMATS)), token_templates),
        (
            "hex, short or UUID key",
            lambda: generate_value(random, *random.choice(_AMBIGUOUS_FORMATS)),
            _SECRET_LABEL_TEMPLATES,
        ),
        ("password", lambda: _generate_password(random), _PASSWORD_LABEL_TEMPLATES),
        ("JWT", lambda: _generate_jwt(random), token_templates),
        ("encoded", lambda: _generate_encoded_secret(random), _UNLABELLED_TEMPLATES),
    ]
    for index in range(count):
        if (category_index := index % (len(categories) + 1)) == len(categories):
            yield _generate_private_key_case(random)
        else:
            category, generate_secret, templates = categories[category_index]
            secret = generate_secret()
            yield SecretCase(random.choice(templates).replace("@@", secret, 1), secret, category)


def is_secret_leaked(secret: str, masked_text: str) -> bool:
    """Return whether `masked_text` contains 8 consecutive characters of `secret`, or all of a shorter one."""
    return any(secret[start : start + 8] in masked_text for start in range(max(1, len(secret) - 7)))


def _generate_password(random: Random) -> str:
    first, second, third = random.sample(_PASSWORD_WORDS, 3)
    return random.choice(
        [
            f"{first.title()}{random.randint(1970, 2030)}!",
            f"{first}{second}{random.randint(1, 99)}",
            f"{first.title()}{random.choice('#@$_.')}{second.title()}{random.randint(1, 999)}",
            f"{first}-{second}-{third}",
            f"{first}{second}".translate(str.maketrans("aeio", "@310")),
            generate_value(random, (string.ascii_letters, 1), (B62 + "!@#$%^&*", 14), (B62, 1)),
            generate_value(random, (B62, 12)),
        ]
    )


def _generate_jwt(random: Random) -> str:
    parts = [{"alg": "HS256", "typ": "JWT"}, {"sub": generate_value(random, (HEX, 12)), "exp": random.getrandbits(31)}]
    encoded = [base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts]
    return ".".join([*encoded, generate_value(random, (B64URL, 43))])


def _generate_encoded_secret(random: Random) -> str:
    token = generate_value(random, *random.choice(_VENDOR_FORMATS))
    return random.choice(
        [
            base64.b64encode(token.encode()).decode(),
            base64.b64encode(f"admin:{_generate_password(random)}".encode()).decode(),
            quote(generate_value(random, (B64, 43), "="), safe=""),
            "".join(f"%{byte:02X}" for byte in token.encode()),
        ]
    )


def _generate_private_key_case(random: Random) -> SecretCase:
    name = random.choice(["", "RSA ", "EC ", "OPENSSH ", "ENCRYPTED "]) + "PRIVATE KEY"
    lines = wrap(generate_value(random, (B64, random.randint(120, 900))), 64)
    block = [f"-----BEGIN {name}-----", *lines, f"-----END {name}-----"]
    text = random.choice(
        [
            "\n".join(block),
            "\r\n".join(block[:-1]),
            "\n".join(block[1:]),
            "key: |\n  " + "\n  ".join(block),
            json.dumps({"type": "service_account", "private_key": "\n".join(block)}),
            " ".join(block),
        ]
    )
    return SecretCase(text, "".join(lines), "private key")
