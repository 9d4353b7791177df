"""`python -m rootpval`."""

from rootpval.cli import main

if __name__ == "__main__":
    main()
