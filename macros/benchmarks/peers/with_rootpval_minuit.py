"""Toys per CPU second in rootpval when every fit goes through Minuit."""

from with_rootpval import main

if __name__ == "__main__":
    main("minuit")
