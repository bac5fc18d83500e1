import sys

from tab_bench.cli.main import main

sys.exit(main())
