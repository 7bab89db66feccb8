"""The same as `tf-offrl collect_data`. See --help for its flags."""

from tf_offrl.cli.main import main

if __name__ == "__main__":
    main("collect_data")
