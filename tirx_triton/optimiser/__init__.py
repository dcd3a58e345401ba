"""Gives a kernel variants, which run faster where some facts hold of its launch.

`variants` lists the transformations. Each asks a `search.Search` which facts it may use, and adds
what it makes of them there. `dispatch` then has the host program choose at each launch.
"""
