"""The one driver. The command line and the Python calls get every timeline from here."""
