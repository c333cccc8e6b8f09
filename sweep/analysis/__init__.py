"""Tables in, values out: best settings, comparisons and noise. Nothing is drawn here."""
