from infinity_daemon.frontends.cli import main

raise SystemExit(main())
