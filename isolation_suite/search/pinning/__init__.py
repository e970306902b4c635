"""Plans which tests run under which leaked values.

`writes` turns the profile into the writes of each test and fixture. `planner` assigns those to
rounds, whose conflicts `slots` decides. `jobs` divides the rounds among processes. All four are
pure functions of the profile. `search.sources.pinned` runs the jobs.
"""
