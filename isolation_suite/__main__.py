import sys

from isolation_suite.cli.main import main

sys.exit(main())
