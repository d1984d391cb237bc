from rcclab.cli import main

raise SystemExit(main())
