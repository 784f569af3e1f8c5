"""Device keys and the recovery key. Each key set is derived from one 32-byte seed."""

import base64
import re
from hashlib import sha256
from unicodedata import normalize

from nacl import bindings

from helix.events.errors import WrongKey
from helix.events.event import SIGNING_CONTEXT, compute_store_id
from helix.events.placeholders import compute_keyed_hash

_RECOVERY_KEY_PREFIX = "HELIX1"
_RECOVERY_KEY_PATTERN = re.compile(rf"(?={_RECOVERY_KEY_PREFIX}([A-Z0-8]{{56}}))")


class KeySet:
    """A signing key pair and a box key pair. `id`, the signing public key, identifies the author of an event."""

    def __init__(self, seed: bytes) -> None:
        self.seed = seed
        self.id, self._signing_key = bindings.crypto_sign_seed_keypair(self.derive_key("sign"))
        self.box_public_key, self.box_private_key = bindings.crypto_box_seed_keypair(self.derive_key("box"))

    def derive_key(self, purpose: str) -> bytes:
        """Derive a 32-byte secret key for `purpose` from the seed."""
        return compute_keyed_hash(self.seed, "key", purpose, 32)

    def sign_message(self, message: bytes, context: bytes = SIGNING_CONTEXT) -> bytes:
        """Return the signature of `message`. `context` prevents a signed statement from verifying as an event."""
        return bindings.crypto_sign(context + message, self._signing_key)[:64]


class RecoveryKey(KeySet):
    """The root key set of a store, and the only one that may sign membership events."""

    @property
    def store_id(self) -> bytes:
        """The id of the store that this key controls."""
        return compute_store_id(self.id)

    def to_text(self) -> str:
        """Return the key as users save it: grouped base32, with a checksum that detects typing errors."""
        text = base64.b32encode(self.seed + sha256(self.seed).digest()[:3]).decode()
        return "-".join([_RECOVERY_KEY_PREFIX, *re.findall(".{7}", text)])

    @classmethod
    def from_text(cls, text: str) -> RecoveryKey:
        """Parse the recovery key in `text`, ignoring case and punctuation. Raise `WrongKey` if it has none."""
        alphanumeric_text = re.sub("[^A-Z0-9]", "", normalize("NFKC", text).upper()) if isinstance(text, str) else ""
        if not (candidates := _RECOVERY_KEY_PATTERN.findall(alphanumeric_text)):
            raise WrongKey(f"that is not a recovery key; enter the full key, starting with {_RECOVERY_KEY_PREFIX}-")
        for candidate in candidates:  # a note's title can look like the start of a key
            decoded = base64.b32decode(candidate.replace("8", "B"), map01="I")
            if sha256(decoded[:32]).digest()[:3] == decoded[32:]:
                return cls(decoded[:32])
        raise WrongKey("the recovery key has a typing error; check it against your saved copy")


def compute_content_key_id(key: bytes) -> bytes:
    """Return the id of the content key `key`. A recipient uses it to verify the key that it unwrapped."""
    return compute_keyed_hash(key, "key", "id")
