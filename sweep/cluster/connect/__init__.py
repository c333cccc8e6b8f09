"""Reaching a Ray cluster, or starting a private one, through a relay process that alone imports Ray."""
