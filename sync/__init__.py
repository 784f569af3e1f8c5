"""The pack format and its transport through sync folders. This package transfers events and never decrypts them."""
