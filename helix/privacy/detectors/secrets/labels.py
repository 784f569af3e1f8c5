"""Detection of labels, the names and words that indicate a secret: `DB_PASSWORD`, `apiKey`, `--token`, "passphrase"."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from helix.privacy.detectors.rules import find_alternatives, to_lowercase
from helix.privacy.detectors.secrets.values import WORD_LISTS, split_identifier

_NON_ENGLISH_PASSWORD_LABELS = (
    "contraseña|mot de passe|hasło|şifre|lösenord|salasana|adgangskode|jelszó|kata sandi|mật khẩu|пароль|парола|лозинка"
    "|κωδικός πρόσβασης|密码|密碼|口令|パスワード|비밀번호"
    "|كلمة المرور|كلمة السر|رمز عبور|סיסמה|סיסמא|पासवर्ड|পাসওয়ার্ড|รหัสผ่าน"
)
_NON_ENGLISH_SECRET_LABELS = "密钥|秘钥|密鑰|令牌|トークン|キー|토큰|ключ|токен|schlüssel|clave|clé|chave"
_LABEL_STEMS = (
    "pass|pw|psw|psk|secret|tok|key|auth|cred|bearer|sess|sid|cookie|sig|salt|pepper|hmac|jwt|dsn|otp|seed|csrf|xsrf|licen"
    f"|pat\\b|appid|access|datadog|mailgun|twilio|algolia|cloudflare|wandb|heroku|cohere|mistral|rollbar"
    f"|log ?[io]n|logged [io]n|logging [io]n|unlock|protected|decrypt|encrypted(?= with)|wifi"
    f"|kennwort|wachtwoord|senha|contrasena|mdp|{_NON_ENGLISH_PASSWORD_LABELS}|{_NON_ENGLISH_SECRET_LABELS}"
)
_NON_ENGLISH_CLASSIFICATIONS = {
    **dict.fromkeys(_NON_ENGLISH_PASSWORD_LABELS.split("|"), ("PASSWORD", True)),
    **dict.fromkeys(_NON_ENGLISH_SECRET_LABELS.split("|"), ("SECRET", False)),
}
_REVERSED_NAME_PREFIX = re.compile(r"[\w.-]{0,60}", re.ASCII)
_NAME_SUFFIX = re.compile(r"\w{0,60}(?:[.-]\w{1,30}){0,4}", re.ASCII)
_LOGIN_PHRASE = re.compile(r"(?:log|sign)(?:ged|ging|ed)? in\b")
_REVERSED_PREVIOUS_WORD = re.compile(r" ([a-z]{2,20})\b")


class SecretLabel(NamedTuple):
    """A label at `text[start:end]` for a value of `kind`. Unless `is_unambiguous`, it also has non-secret meanings."""

    start: int
    end: int
    kind: str
    is_unambiguous: bool


def find_labels(text: str) -> Iterator[SecretLabel]:
    """Yield the labels in `text`, in order of offset."""
    lowercase_text = to_lowercase(text)
    name_end = 0
    for stem in find_alternatives(_LABEL_STEMS, lowercase_text):
        start, end = stem.span()
        if start < name_end:
            continue
        if classification := _NON_ENGLISH_CLASSIFICATIONS.get(stem[0]):
            yield SecretLabel(start, end, *classification)
        elif phrase := _LOGIN_PHRASE.match(lowercase_text, start):
            yield SecretLabel(start, phrase.end(), "PASSWORD", False)
        else:
            # Matching the reversed text finds the start of the name without trying every offset.
            reversed_context = lowercase_text[max(0, start - 82) : start][::-1]
            prefix, suffix = _REVERSED_NAME_PREFIX.match(reversed_context), _NAME_SUFFIX.match(text, end)
            assert prefix and suffix
            start, name_end = start - prefix.end(), suffix.end()
            previous_word = _REVERSED_PREVIOUS_WORD.match(reversed_context, prefix.end())
            if classification := classify_label(text[start:name_end], previous_word[1][::-1] if previous_word else ""):
                yield SecretLabel(start, name_end, *classification)


def classify_label(name: str, previous_word: str = "") -> tuple[str, bool] | None:
    """Return (kind, is_unambiguous) if `name` is a secret label, else None. `previous_word` precedes it in the text."""
    words = (previous_word, *(word for word in split_identifier(name) if not word.isdigit()))
    if not name.isupper() and not WORD_LISTS["verbs"].isdisjoint(words[1:]):
        return None
    for index in range(len(words) - 1, 0, -1):
        preceding_word, word, following_words = words[index - 1], words[index], words[index + 1 :]
        if word in WORD_LISTS["about"] and words[index - 1 :] != ("session", "id"):
            return None
        is_final_word = WORD_LISTS["neutral"].issuperset(following_words)
        if (
            word in WORD_LISTS["password"]
            or word.endswith(("password", "passwd"))
            or preceding_word + word in WORD_LISTS["password"]
        ):
            return "PASSWORD", is_final_word or name.isupper()
        if word in WORD_LISTS["maybe_password"]:
            return "PASSWORD", word == "pass" and is_final_word and index > 1 and "-" not in name.lstrip("-")
        if word in WORD_LISTS["secret"] or word.endswith(("secret", "token", "apikey")):
            return None if preceding_word in WORD_LISTS["not_secret"] - {"project"} else ("SECRET", is_final_word)
        if word in WORD_LISTS["maybe_secret"] or (word.endswith("key") and word[:-3] in WORD_LISTS["secret_keys"]):
            if preceding_word in WORD_LISTS["not_secret"]:
                return None
            is_qualified = (
                preceding_word in WORD_LISTS["secret_keys"] or len(word) > 4 or (index > 1 and name.isupper())
            )
            return "SECRET", is_final_word and word.endswith("key") and is_qualified
    return None
