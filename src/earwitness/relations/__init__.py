"""Which sounds overlap and which follow: relations and temporal tags."""
