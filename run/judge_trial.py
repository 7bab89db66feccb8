"""The same as `tf-offrl judge_trial`. See --help for its flags."""

from tf_offrl.cli.main import main

if __name__ == "__main__":
    main("judge_trial")
