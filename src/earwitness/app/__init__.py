"""`earwitness app`: a local server over one folder of recordings."""
