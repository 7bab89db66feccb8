"""The same as `tf-offrl plan_trial`. See --help for its flags."""

from tf_offrl.cli.main import main

if __name__ == "__main__":
    main("plan_trial")
