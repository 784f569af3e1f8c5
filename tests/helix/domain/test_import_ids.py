from hypothesis import given
from hypothesis import strategies as st

from helix.domain.import_ids import convert_import_id, derive_import_id

OLD_KEY, NEW_KEY = bytes(32), bytes(range(32))


@given(st.text())
def test_import_id_depends_on_key_and_converts_between_keys(identity):
    assert derive_import_id(OLD_KEY, identity) != derive_import_id(NEW_KEY, identity)
    assert convert_import_id(derive_import_id(OLD_KEY, identity), OLD_KEY, NEW_KEY) == derive_import_id(
        NEW_KEY, identity
    )
