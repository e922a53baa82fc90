"""What is known of recordings and outputs on disk: inputs, identity, the ledger and guarded writes."""
