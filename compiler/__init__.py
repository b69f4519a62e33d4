"""`Model` to `Problem`, its structure, its derivation and its kernels."""
