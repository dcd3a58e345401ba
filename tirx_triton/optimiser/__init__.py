"""Rewrites a kernel under facts about its launch, with one thread doing the work of several.

`normalise` tidies the source. `interpreter` runs it symbolically for a few neighbouring threads in
step, and emits what it cannot work out. `schedule` moves loads up and merges neighbouring accesses.
`search` finds the widths and the fewest facts that give the fewest accesses.
"""
