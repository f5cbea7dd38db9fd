"""`python -m bayes_stpca`."""

from bayes_stpca.cli import main

if __name__ == "__main__":
    main()
