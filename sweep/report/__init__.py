"""The terminal table, the HTML page, best and compare."""
