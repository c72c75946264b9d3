"""From stored trials to tables, and from those to a report. Needs neither torch nor Ray.

`analysis` computes the numbers. `tables`, `text` and `figures` turn them into a `document`'s
blocks, `outline` puts those in order, and `formats` renders them.
"""
