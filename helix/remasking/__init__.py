"""Re-masking: replacing the bodies of stored versions, usually to mask more values."""
