"""What reports call each source. One source waits for another by its name."""

HISTORY = "what earlier searches checked"
SAVED = "saved findings"
FIRST_ORDERS = "the default order and its reverse"
CLEAN = "each test with no leak in place"
START_UP = "what start-up and imports use"
LEAKS = "tests run with leaked values pinned"
LEADS = "real orders for what the pins changed"
IMPORTS = "each file and folder on its own imports"
SECOND_RUNS = "second runs on used files"
FAULTS = "configuration faults"
OVERLAPS = "worker overlaps"
COLLECTIONS = "collections in other processes"
FAILING = "failing tests in new sessions"
AROUND = "runs around known culprits"
MACHINE = "the state machine"
ONE_TEST = "runs that end with this test"

PLANNING = (
    FIRST_ORDERS,
    CLEAN,
    START_UP,
    LEAKS,
    IMPORTS,
    SECOND_RUNS,
    FAULTS,
    OVERLAPS,
    COLLECTIONS,
    FAILING,
)
"""Those whose work follows from the suite alone."""
