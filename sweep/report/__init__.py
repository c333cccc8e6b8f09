"""Presents results in the terminal (`terminal/`) and as a page (`html/`), with the text that both share."""
