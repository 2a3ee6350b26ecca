from infinity_daemon.cli import main

raise SystemExit(main())
