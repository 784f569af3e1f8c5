"""An open home: its files, transactions, policy and models."""
