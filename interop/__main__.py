from interop.command import main

raise SystemExit(main())
