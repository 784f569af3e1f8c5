"""Padding and encrypting bodies, and wrapping secrets for a public key. One cipher suite, with no options."""

from collections.abc import Callable

import msgspec
from nacl import bindings
from nacl.exceptions import CryptoError

from helix.events.bodies import BODY_TYPES_BY_KIND, Body

RandomSource = Callable[[int], bytes]

NONCE_BYTES = 24
_encode = msgspec.msgpack.Encoder().encode
_BODY_DECODERS_BY_KIND = {
    kind: msgspec.msgpack.Decoder(body_type).decode for kind, body_type in BODY_TYPES_BY_KIND.items()
}


def encrypt_body(body: Body, key: bytes, random: RandomSource) -> bytes:
    """Pad and encrypt `body` under `key`, and return the nonce followed by the ciphertext.

    The nonce is stored nowhere else, so after erasure the header's `body_hash` cannot confirm a guessed plaintext.
    """
    plaintext = _encode(body) + b"\x80"
    block_bytes = max(64, 1 << max(0, len(plaintext).bit_length() - 4))
    nonce = random(NONCE_BYTES)
    padded_plaintext = plaintext + bytes(-len(plaintext) % block_bytes)
    return nonce + bindings.crypto_aead_xchacha20poly1305_ietf_encrypt(padded_plaintext, None, nonce, key)


def decrypt_body(kind: str, ciphertext: bytes, key: bytes) -> Body | None:
    """Decrypt `ciphertext` with `key`. Return None if that fails or the plaintext is not a valid body for `kind`."""
    try:
        padded_plaintext = bindings.crypto_aead_xchacha20poly1305_ietf_decrypt(
            ciphertext[NONCE_BYTES:], None, ciphertext[:NONCE_BYTES], key
        )
        body: Body = _BODY_DECODERS_BY_KIND[kind](padded_plaintext.rstrip(b"\0")[:-1])
    except CryptoError, ValueError, KeyError, OverflowError, RecursionError:
        return None
    return body


def wrap_secret(secret: bytes, box_public_key: bytes, random: RandomSource) -> bytes:
    """Encrypt `secret` for the owner of `box_public_key`. Return an ephemeral public key followed by a NaCl box."""
    ephemeral_public_key, ephemeral_private_key = bindings.crypto_box_seed_keypair(random(32))
    # The sender's key is used once, so a fixed nonce is safe.
    return ephemeral_public_key + bindings.crypto_box(secret, bytes(NONCE_BYTES), box_public_key, ephemeral_private_key)


def unwrap_secret(wrapped: bytes, box_private_key: bytes) -> bytes | None:
    """Return the secret in `wrapped`, or None if `box_private_key` cannot decrypt it."""
    try:
        return bindings.crypto_box_open(wrapped[32:], bytes(NONCE_BYTES), wrapped[:32], box_private_key)
    except CryptoError, ValueError:
        return None
