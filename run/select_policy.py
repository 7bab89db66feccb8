"""The same as `tf-offrl select_policy`. See --help for its flags."""

from tf_offrl.cli.main import main

if __name__ == "__main__":
    main("select_policy")
