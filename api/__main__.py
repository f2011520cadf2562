"""`python -m signoff` is the `signoff` command."""

import sys

if __name__ == "__main__":
    if not sys.flags.safe_path:  # Python puts the working folder first, where any file could pass for a library
        del sys.path[0]

    from signoff.cli import main

    sys.exit(main())
