"""Keys, the keystore, and the encryption of bodies."""
