"""The same as `tf-offrl export_policy`. See --help for its flags."""

from tf_offrl.cli.main import main

if __name__ == "__main__":
    main("export_policy")
